title: Cambricon's SDK for the MLU220 and MLU270
title_zh: 寒武纪 MLU220、MLU270 的 SDK
notebook: 02_check_device
entries:
- code: float-layer-on-mlu
  example: 'RuntimeError: To do for CPU'
  notebook: 03_quantize_layers
  match: |
    To do for CPU
  cause: A conv or linear layer that was never quantized reached the MLU, which runs them only as integers.
  fix: Quantize first. Call quantize_dynamic_mlu and then load the quantized weights, as the bundle's compile.py does.
  cause_zh: 没有量化的卷积层或全连接层被放到了 MLU 上，而 MLU 只能以整数运行它们。
  fix_zh: 先量化。像 portbook 生成的 compile.py 那样，先调用 quantize_dynamic_mlu，再加载量化后的权重。
- &no-card
  code: no-card
  example: invalid device handle in cnrtSetCurrentDevice
  match: |
    invalid device handle
  cause: No MLU card is selected (inferred), so every operator returns an unfilled tensor.
  fix: Check the driver with cnmon and select a real device. With no card, only save the offline model.
  cause_zh: 没有选中任何 MLU 板卡（推断），所以每个算子返回的都是没有数据的张量。
  fix_zh: 用 cnmon 检查驱动，并选择真实的设备。没有板卡时，只能生成离线模型。
- <<: *no-card
  example: no MLU can be used! … Can not call cpu_data on an empty tensor
  match: |
    no MLU can be used
    \[Card\s*:\s*NONE\][^\n]{0,200}(?:error|fail)
  near: |
    call cpu_data on an empty tensor
# Saving an offline model needs no card, so these lines also stand above other faults.
- <<: *no-card
  example: no MLU can be used!
  rank: general
  match: |
    no MLU can be used
    No (?:available )?MLU (?:device|card)s? (?:is |was )?found
    \[cnrtError\][^\n]{0,30}\[Card\s*:\s*NONE\][^\n]{0,200}(?:no|get|find) device
- <<: *no-card
  example: '[Card : NONE] Failed to initialize CNDEV'
  rank: warning
  match: |
    \[Card\s*:\s*NONE\][^\n]{0,200}(?:error|fail)
- code: empty-device-tensor
  example: Can not call cpu_data on an empty tensor
  match: |
    Can\s?not call cpu_data on an empty tensor
    Both cpu_storage and mlu_storage are not initialized
  cause: A tensor was read that the MLU never computed, most likely because there is no card or set_device(-1) was called.
  fix: Run layer by layer only on a card. When saving offline, read no output and keep .cpu() out of forward.
  cause_zh: 读取了 MLU 从未计算过的张量，多半是因为没有板卡，或者调用了 set_device(-1)。
  fix_zh: 逐层模式只能在板卡上运行。生成离线模型时不要读取输出，forward 里也不要有 .cpu()。
- code: wrong-chip
  example: but the platform in kernel is MLU270
  notebook: 05_save_offline
  match: |
    but the platform in kernel is MLU\d+
    \[board-wrong-chip\]
  cause: The model was compiled for another chip than the one that runs it (known).
  fix: Make the recipe's target, which compile.py passes to set_core_version, match the card, and compile again (inferred).
  cause_zh: 模型是为另一种芯片编译的，与实际运行它的芯片不符（已知）。
  fix_zh: 让 recipe 的 target（compile.py 会把它传给 set_core_version）与板卡一致，再重新编译（推断）。
- code: cnml-parameter
  example: CNML_STATUS_INVALIDPARAM
  match: |
    CNML_STATUS_INVALID(?:PARAM|ARG)
  cause: CNML rejected an operator's shape or parameter (known).
  fix: The [cnmlError] line names the operator. Reshape its input to at most four axes (inferred), or cut the model before it.
  cause_zh: CNML 不接受某个算子的形状或参数（已知）。
  fix_zh: '[cnmlError] 那一行写着是哪个算子。把它的输入调整到四维以内（推断），或者在它之前切分模型。'
- code: printed-device-tensor
  example: Expected object of scalar type Bool but got scalar type Float
  match: |
    Expected object of scalar type Bool but got scalar type Float
  cause: On an MLU, a tensor on the device was printed, perhaps by a debugger (inferred). Elsewhere, a mask holds floats.
  fix: Call .cpu() on it first, or convert the mask with .bool().
  cause_zh: 在 MLU 上，这是因为打印了设备上的张量，也可能是调试器打印的（推断）；在其他设备上，则是掩码为浮点类型。
  fix_zh: 打印前先调用 .cpu()，或者用 .bool() 转换掩码。
- code: firstconv
  example: You are using firstconv
  notebook: 03_quantize_layers
  match: |
    You are using firstconv
  cause: The vendor's firstconv is on by default, and needs 1, 3 or 4 channels with mean and std in 0..1 (known).
  fix: Set firstconv to False, and normalise on the host.
  cause_zh: 厂商的 firstconv 默认开启，它要求输入为 1、3 或 4 通道，且 mean 和 std 在 0 到 1 之间（已知）。
  fix_zh: 把 firstconv 设为 False，在主机上做归一化。
- code: calibration-ignored
  example: evaluation reaches maxium img_num
  notebook: 03_quantize_layers
  rank: warning
  match: |
    evaluation reaches maxi\w+ img_num
  cause: The vendor's quantizer stopped watching after `iteration` calls, and ignored the other samples (known).
  fix: Raise iteration to the number of calibration calls.
  cause_zh: 厂商的量化工具只统计前 `iteration` 次调用，其余样本都被忽略了（已知）。
  fix_zh: 把 iteration 调大到校准时的调用次数。
- code: vendor-quantized
  example: 'Unexpected key(s) in state_dict: "conv1.scale", "conv1.quantized_mode"'
  notebook: 03_quantize_layers
  match: |
    Unexpected key\(s\) in state_dict:[^\n]{0,2000}?\.quantized_mode\b
    Unexpected key\(s\) in state_dict: "[\w.]*(?:conv|fc|\d)\w*\.scale"(?![^\n]{0,2000}zero_point)
  cause: A checkpoint from the vendor's quantizer was loaded into the float model (known).
  fix: Call quantize_dynamic_mlu on the model first, and load afterwards.
  cause_zh: 把厂商量化工具生成的权重加载到了浮点模型里（已知）。
  fix_zh: 先对模型调用 quantize_dynamic_mlu，再加载权重。
- code: mlu-plugin
  example: No such operator torch_mlu::yolov5_detection_output
  match: |
    No such operator torch_mlu::\w+
    '_OpNamespace' '?torch_mlu'? object has no attribute '?\w+
  cause: This build of torch_mlu lacks that operator. The vendor's detection operators are plugins, which only some builds have (inferred).
  fix: Let the model return its raw maps, and decode the boxes on the host. portbook's bundle does that, in host.py and board/.
  cause_zh: 这个版本的 torch_mlu 没有该算子。厂商的检测算子是插件，只有部分版本带有（推断）。
  fix_zh: 让模型直接返回原始特征图，在主机上解码检测框。portbook 生成的 host.py 和 board/ 就是这样做的。
- code: no-sdk
  example: No module named 'torch_mlu.core'
  match: |
    No module named '?torch_mlu\.core
    module 'torch_mlu[\w.]*' has no attribute '(?:core|mlu_device|save_as_cambricon|set_core_number|set_core_version)'
  cause: A script for the legacy SDK ran on the modern torch_mlu, which has no offline save (known).
  fix: On an MLU370, import torch_mlu and use .to('mlu'). For an MLU220 or MLU270, use Neuware's PyTorch 1.3.
  cause_zh: 为旧版 SDK 写的脚本运行在了新版 torch_mlu 上，而新版不能生成离线模型（已知）。
  fix_zh: MLU370 上请 import torch_mlu 并使用 .to('mlu')；MLU220、MLU270 请使用 Neuware 的 PyTorch 1.3。
- code: no-sdk
  example: No module named 'torch_mlu'
  match: |
    No module named '?torch_mlu(?![.\w])
    This mode needs the SDK's own Python(?![^\n]{0,100}torch_mlu\.core)
  cause: This interpreter cannot load the vendor's SDK, which brings its own Python and PyTorch (known).
  fix: Use the SDK's own Python, with its environment variables set, and name it as vendor_python.
  cause_zh: 这个解释器加载不了厂商的 SDK；SDK 有自己的 Python 和 PyTorch（已知）。
  fix_zh: 设置好 SDK 的环境变量，使用它自带的 Python，并把它填到 vendor_python。
- code: no-sdk
  example: 'libcnrt.so: cannot open shared object file'
  match: |
    lib(?:cn(?:ml|rt|nl|drv|dev|cl|plugin|codec|cv|papi|bin|light)|mluops|magicmind)\w*\.so[\d.]*:? cannot open
    (?:cnrt|cnml|cnnl|mm_runtime)\.h: No such file
    (?:cnrt|cnml|cnnl|mm_runtime)\.h\W{1,3}没有那个文件
    cannot find -l(?:cnrt|cnml|cnnl|cndrv|magicmind)\w*
    \[board-no-sdk\]
  cause: Neuware's headers or libraries are not installed, or not on the search path. Their usual home is /usr/local/neuware (known).
  fix: Set NEUWARE_HOME, and add $NEUWARE_HOME/lib64 to LD_LIBRARY_PATH. To build for an MLU220-SOM, point it at neuware/pc of the edge toolkit.
  cause_zh: Neuware 的头文件或库没有安装，或者不在搜索路径里。它们通常位于 /usr/local/neuware（已知）。
  fix_zh: 设置 NEUWARE_HOME，并把 $NEUWARE_HOME/lib64 加入 LD_LIBRARY_PATH。为 MLU220-SOM 编译时，让它指向边缘版工具包的 neuware/pc。
- code: cnml-failed
  example: '[cnmlError]'
  rank: general
  match: |
    \[cnmlError\][^\n]{0,100}
    CNML_STATUS_(?!SUCCESS)\w+
  cause: CNML could not build or compile an operator (inferred).
  fix: The first [cnmlError] line names it. `portbook check` lists the operators that the chip may lack; rewrite them, or cut the model before them.
  cause_zh: CNML 无法创建或编译某个算子（推断）。
  fix_zh: 第一条 [cnmlError] 写着是哪个算子。`portbook check` 会列出芯片可能不支持的算子，请改写它们，或在它们之前切分模型。
- code: cpu-fallback
  example: Op cannot run on MLU device, start running on CPU!
  rank: warning
  match: |
    Op cannot run on MLU device
    Op running on CPU
    fails on the MLU backend
  cause: An MLU kernel failed, and the CPU took the operator over.
  fix: Read the error above that line, and rewrite the operator.
  cause_zh: 某个 MLU 算子执行失败，改由 CPU 运行了。
  fix_zh: 查看这一行上方的报错，并改写该算子。
