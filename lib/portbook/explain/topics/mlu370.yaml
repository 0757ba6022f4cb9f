title: The modern torch_mlu and MagicMind (MLU370 and later)
title_zh: 新版 torch_mlu 和 MagicMind（MLU370 及以后）
notebook: 02_check_device
entries:
- code: magicmind-opset
  example: '''onnx.Unsqueeze'' op requires a single operand'
  notebook: 05_save_offline
  match: |
    'onnx\.\w+' op (?:requires|expected|incorrect number of)[^\n]{0,60}
  cause: The ONNX file's opset is too new for MagicMind, which appears to need 11 (inferred from the vendor's examples and a user's report).
  fix: 'Export with opset_version=11 and dynamo=False. In a recipe, set target: cuda and onnx_opset: 11.'
  cause_zh: ONNX 文件的 opset 对 MagicMind 来说太高，它似乎只支持 11（推断，依据是厂商示例和用户反馈）。
  fix_zh: '用 opset_version=11 和 dynamo=False 导出。recipe 里设置 target: cuda 和 onnx_opset: 11。'
- code: magicmind-opset
  example: Onnx mlir graph is illegal
  notebook: 05_save_offline
  rank: general
  match: |
    Onnx mlir graph is illegal
    Failed to verify onnx mlir module
  cause: MagicMind cannot parse the ONNX file, most likely because its opset is later than 11 (inferred).
  fix: 'Export with opset_version=11 and dynamo=False, or set onnx_opset: 11. If it remains, rewrite the operator that the first error names.'
  cause_zh: MagicMind 无法解析这个 ONNX 文件，多半是因为 opset 高于 11（推断）。
  fix_zh: '用 opset_version=11 和 dynamo=False 导出，或设置 onnx_opset: 11。仍然报错，就改写第一条错误里提到的算子。'
- code: magicmind-failed
  example: 'ERROR: magicmind/cc/internal/mm_parser_core.h:57]'
  notebook: 05_save_offline
  rank: general
  match: |
    ERROR:? magicmind/[^\n]{0,140}
    assert (?:parser\.parse|calibrator\.calibrate|self\.context\.enqueue)\([^\n]{0,100}\.ok\(\)
  cause: MagicMind could not parse, build or run the model. The usual reasons are an operator that it lacks, input shapes that were not set, or a model built for another version or chip (inferred).
  fix: Read its first ERROR line. Give it ONNX of opset 11 with fixed shapes, and build with the MagicMind and the architecture that will run it (inferred).
  cause_zh: MagicMind 无法解析、构建或运行模型。常见原因是有不支持的算子、没有设置输入形状，或者模型是为另一个版本或芯片构建的（推断）。
  fix_zh: 先看第一条 ERROR。提供 opset 11、形状固定的 ONNX，并用与运行环境相同的 MagicMind 版本和架构来构建（推断）。
- code: no-sdk
  example: No module named 'magicmind'
  match: |
    No module named '?magicmind
  cause: MagicMind's Python package is not installed here. It comes from the vendor (known).
  fix: Work in the vendor's MagicMind container, or install the wheel that comes with it.
  cause_zh: 当前环境没有安装 MagicMind 的 Python 包，它由厂商提供（已知）。
  fix_zh: 在厂商的 MagicMind 容器里运行，或安装随它提供的 wheel。
- code: mlu-not-imported
  example: module 'torch' has no attribute 'mlu'
  match: |
    module 'torch' has no attribute '(?:mlu|is_mlu_available)'
    object has no attribute 'mlu'
    device type at start of device string: mlu
    Invalid device string: 'mlu
    not linked with support for (?:mlu|privateuse\w+) devices
    Torch not compiled with MLU enabled
  cause: PyTorch learns of the mlu device only when torch_mlu is imported (known).
  fix: Import torch_mlu right after torch, in the vendor's environment, where the two versions match.
  cause_zh: 只有导入 torch_mlu 之后，PyTorch 才认识 mlu 设备（已知）。
  fix_zh: 在 import torch 之后紧接着 import torch_mlu，并使用厂商提供的环境，以保证两者版本配套。
- code: mlu-operator
  example: is not currently implemented for the MLU device
  match: |
    is not currently implemented for the MLU device
    Could not run '[\w:.]+' with arguments from the '(?:Autograd|Sparse)?MLU' backend
  cause: torch_mlu has no kernel for that operator, and it did not fall back to the CPU (known).
  fix: Set ENABLE_FALLBACK_TO_CPU=1 to let the CPU run it, or rewrite the operator.
  cause_zh: torch_mlu 没有实现这个算子，也没有回退到 CPU（已知）。
  fix_zh: 设置 ENABLE_FALLBACK_TO_CPU=1 让 CPU 来运行，或者改写该算子。
- code: cpu-fallback
  example: is not currently supported on the MLU backend and will fall back to run on the CPU
  rank: warning
  match: |
    is not currently supported on the MLU backend
  cause: torch_mlu has no kernel for that operator, so the CPU ran it (known). That costs time, not accuracy.
  fix: If it is too slow, rewrite the operator, or upgrade torch_mlu.
  cause_zh: torch_mlu 没有实现这个算子，改由 CPU 运行了（已知）。这只影响速度，不影响精度。
  fix_zh: 如果太慢，就改写该算子，或者升级 torch_mlu。
- code: mlu-64-bit
  example: MLU operators don't support 64-bit calculation
  rank: warning
  match: |
    MLU operators don't support 64-bit calculation
  cause: A 64-bit tensor was moved to the MLU, which computes it in 32 bits (known).
  fix: It is harmless unless the values need 64 bits. Convert with .float() or .int() first, or keep that step on the CPU.
  cause_zh: 64 位张量被放到了 MLU 上，MLU 会按 32 位计算（已知）。
  fix_zh: 只要数值不需要 64 位就没有影响。可以先用 .float() 或 .int() 转换，或者把这一步留在 CPU 上。
- code: mlu-memory
  example: MLU out of memory
  match: |
    MLU out of memory
    CNNL_STATUS_ALLOC_FAILED
    CN_MEMORY_ERROR_OUT_OF_MEMORY
    cnrtErrorNoMem
  cause: The MLU ran out of memory (known).
  fix: Turn gradients off, use a smaller batch, and stop other programs on the card; cnmon lists them.
  cause_zh: MLU 内存不足（已知）。
  fix_zh: 关闭梯度，减小 batch，并停掉板卡上的其他程序（可用 cnmon 查看）。
- code: no-card
  example: No MLU devices are available
  match: |
    No MLU devices are available
    no MLUs found
    cnrtErrorNoDevice
    CN_ERROR_NO_DEVICE
  cause: The program sees no MLU card (known).
  fix: Run cnmon, and check MLU_VISIBLE_DEVICES. In a container, pass /dev/cambricon_dev0 and /dev/cambricon_ctl.
  cause_zh: 程序看不到任何 MLU 板卡（已知）。
  fix_zh: 运行 cnmon，并检查 MLU_VISIBLE_DEVICES。在容器里要映射 /dev/cambricon_dev0 和 /dev/cambricon_ctl。
- code: forked-device
  example: Cannot re-initialize MLU in forked subprocess
  match: |
    Cannot re-initialize (?:MLU|CUDA) in forked subprocess
  cause: A forked process, such as a DataLoader's worker, used the device after its parent had (known).
  fix: Keep the data set on the CPU, or start processes with multiprocessing's spawn method.
  cause_zh: 父进程已经用过设备，fork 出的子进程（如 DataLoader 的 worker）又去使用它（已知）。
  fix_zh: 数据集里只用 CPU 张量，或者用 multiprocessing 的 spawn 方式启动子进程。
- code: cnnl-parameter
  example: 'CNNL error: CNNL_STATUS_BAD_PARAM'
  match: |
    CNNL_STATUS_(?:BAD_PARAM|NOT_SUPPORTED|ARCH_MISMATCH)
    \[CNNL\]\s?\[Error\][^\n]{0,200}Check failed
  cause: CNNL rejected an operator's type, shape or layout, or does not have it for this chip (inferred from the status's name).
  fix: The [CNNL] line names the operator and the condition. Give it contiguous float32 or half tensors that are not empty, or run that step on the CPU.
  cause_zh: CNNL 不接受某个算子的类型、形状或排布，或者在这种芯片上没有实现它（推断，依据是状态码的名字）。
  fix_zh: '[CNNL] 那一行写着算子和未满足的条件。请传入连续、非空的 float32 或 half 张量，或者把这一步放到 CPU 上。'
- code: cnnl-failed
  example: 'CNNL error: CNNL_STATUS_EXECUTION_FAILED'
  rank: general
  match: |
    CNNL_STATUS_(?!SUCCESS)\w+
    \[(?:CNNL|MLU-?OPS?)\]\s?\[Error\][^\n]{0,100}
  cause: A kernel of CNNL failed, perhaps after an earlier fault, or because the driver, the toolkit and CNNL are not of one release (inferred).
  fix: Run the same input on the CPU first. Then check the card with cnmon, and use the vendor's container for your driver.
  cause_zh: CNNL 的某个算子执行失败，可能是之前已经出错，也可能是驱动、工具包和 CNNL 的版本不配套（推断）。
  fix_zh: 先用同样的输入在 CPU 上运行。再用 cnmon 检查板卡，并使用与驱动配套的厂商容器。
