title: PyTorch's own int8
title_zh: PyTorch 自带的 int8 量化
notebook: 03_quantize_layers
entries:
- code: int8-on-gpu
  example: Could not run 'quantized::conv2d.new' with arguments from the 'QuantizedCUDA' backend
  match: |
    Could not run '[\w:.]+' with arguments from the 'QuantizedCUDA\w*' backend
    Could not run '(?:quantized::[\w.]+|aten::quantize_per_\w+)' with arguments from the 'CUDA\w*' backend
  cause: PyTorch's int8 layers run only on the CPU.
  fix: Move the model to the CPU before convert, and keep it and its inputs there. For int8 on a GPU, export the float model to TensorRT.
  cause_zh: PyTorch 的 int8 层只能在 CPU 上运行。
  fix_zh: convert 之前先把模型移到 CPU，之后模型和输入都留在 CPU 上。要在 GPU 上跑 int8，请把浮点模型导出给 TensorRT。
- code: int8-weight-type
  example: Could not run 'quantized::conv2d_prepack' with arguments from the 'CPU' backend
  match: |
    Could not run 'quantized::\w+_prepack' with arguments from the 'CPU\w*' backend
    Weight observer must have a dtype of qint8
    Expected activation data type QU?Int8 but got
    expected scalar type QU?Int8 but found QU?Int8
  cause: A layer's weights or inputs are not in the types that int8 needs, which are qint8 for weights and quint8 for activations.
  fix: Take the qconfig from get_default_qconfig or get_default_qat_qconfig, set it before prepare, and convert on the CPU, in eval mode.
  cause_zh: 某一层的权重或输入不是 int8 所需的类型：权重应为 qint8，激活值应为 quint8。
  fix_zh: 使用 get_default_qconfig 或 get_default_qat_qconfig 给出的 qconfig，在 prepare 之前设置好，并在 CPU 上以 eval 模式 convert。
- code: int8-range
  example: '`zero_point` must be between `quant_min` and `quant_max`'
  match: |
    zero_point\W? must be between \W?quant_min
    zero_point -?\d+ is (?:out of range|below lower bound|above upper bound)
    min \S+ should be less than max
    histc\S* range of \[[^\]]{0,60}\] is not finite
  cause: An observer has a range that cannot be quantized. Most often it saw NaN or infinity, from diverged training or an attention mask.
  fix: Check the float model's activations on the calibration samples, lower the learning rate of quantization-aware training, and set qconfig = None where infinities are meant.
  cause_zh: observer 统计到的范围无法量化，多半是遇到了 NaN 或无穷大，来自训练发散或注意力掩码。
  fix_zh: 检查浮点模型在校准样本上的激活值；量化感知训练时降低学习率；本来就含无穷大的地方，设置 qconfig = None。
- code: int8-float-input
  example: Could not run 'quantized::conv2d.new' with arguments from the 'CPU' backend
  match: |
    Could not run '(?:quantized::[\w.]+|aten::q_(?:scale|zero_point))' with arguments from the 'CPU\w*' backend
    dispatch to for operator 'quantized::\s?\w+'
  cause: A quantized layer got a float tensor. No QuantStub comes before it.
  fix: 'Wrap the model in torch.ao.quantization.QuantWrapper before prepare, or put a QuantStub on each way into the quantized part. `portbook run` with target: cpu needs no stubs.'
  cause_zh: 量化后的层收到了浮点张量，因为它前面没有 QuantStub。
  fix_zh: 'prepare 之前用 torch.ao.quantization.QuantWrapper 包住模型，或者在进入量化部分的每条路径上加 QuantStub。`portbook run` 配合 target: cpu 不需要这些 stub。'
- code: int8-twice
  example: Could not run 'aten::quantize_per_tensor' with arguments from the 'QuantizedCPU' backend
  match: |
    Could not run 'aten::(?:quantize_per_\w+|_?aminmax)[\w.]*' with arguments from the 'QuantizedCPU\w*' backend
    Quantize only works on Float Tensor
  cause: A QuantStub or an observer got a tensor that is no float. It is quantized already, or is of another type.
  fix: Feed the model floats, and pass each path through one QuantStub only, or through a DeQuantStub before the next. Prepare a float model, and only once.
  cause_zh: QuantStub 或 observer 收到的不是浮点张量：它已经量化过，或者是其他类型。
  fix_zh: 给模型输入浮点张量；每条路径只经过一个 QuantStub，再次量化之前要先经过 DeQuantStub。prepare 只能对浮点模型做一次。
- code: int8-operator
  example: Could not run 'aten::add.out' with arguments from the 'QuantizedCPU' backend
  match: |
    Could not run '[\w:.]+' with arguments from the 'QuantizedCPU\w*' backend
    Unimplemented backend QuantizedCPU
    not implemented for 'QU?Int8'
    empty_strided not supported on quantized tensors
    promoteTypes with quantized numbers is not handled
  cause: A quantized tensor reached an operator that exists only for floats, such as + or SiLU, or a layer that convert left alone.
  fix: 'Write add, mul and cat with FloatFunctional. Put DeQuantStub before any other such operator and QuantStub after it. `portbook run` with target: cpu needs neither.'
  cause_zh: 量化张量进入了只支持浮点的算子（如 + 或 SiLU），或者进入了 convert 没有转换的层。
  fix_zh: 'add、mul、cat 改用 FloatFunctional；其他这类算子，在前面加 DeQuantStub、后面加 QuantStub。`portbook run` 配合 target: cpu 则无需改动模型。'
- code: int8-engine
  example: Didn't find engine for operation quantized::linear_prepack NoQEngine
  match: |
    Didn't find engine for operation \S+
    quantized engine \w+ is not supported
    Unknown qengine
    Your CPU does not support FBGEMM
    false CHECK FAILED at \S*native/quantized
    not built with FBGEMM
    doesn't support FBGEMM
  cause: No int8 engine is selected, or the chosen one is not built for this processor.
  fix: Set torch.backends.quantized.engine to one of supported_engines (qnnpack on Arm) before converting or loading, and take the qconfig of the same name.
  cause_zh: 没有选择 int8 引擎，或者所选的引擎不支持这种处理器。
  fix_zh: 转换或加载之前，把 torch.backends.quantized.engine 设为 supported_engines 中的一个（Arm 上是 qnnpack），qconfig 也要用同名的。
- code: int8-per-channel
  example: Per channel weight observer is not supported yet for ConvTranspose{n}d
  match: |
    Per channel weight observer is not supported yet for ConvTranspose
    Per Channel Quantization is currently disabled for transposed conv
    Unsupported qscheme: per_channel_\w+
  cause: The qconfig asks for a scale per channel, which this layer, usually a transposed conv, cannot have. A model converted on a GPU says the same.
  fix: Give that layer qconfig = torch.ao.quantization.default_qconfig, and convert on the CPU.
  cause_zh: qconfig 要求按通道量化，但这一层（通常是反卷积）不支持。在 GPU 上 convert 也会报这个错。
  fix_zh: 给这一层单独设置 qconfig = torch.ao.quantization.default_qconfig，并在 CPU 上 convert。
- code: int8-embedding
  example: Embedding quantization is only supported with float_qparams_weight_only_qconfig
  match: |
    Embedding quantization is only supported with
  cause: An embedding inherited the qconfig of the convs and linear layers.
  fix: Set its qconfig to torch.ao.quantization.float_qparams_weight_only_qconfig, or to None to leave it in float.
  cause_zh: Embedding 层继承了卷积和全连接层的 qconfig。
  fix_zh: 把它的 qconfig 设为 torch.ao.quantization.float_qparams_weight_only_qconfig；设为 None 则保持浮点。
- code: int8-fusion
  example: did not find fuser method for
  match: |
    did not find fuser method for
    Cannot fuse (?:train |eval )?modules
    Fusion only for eval
    Conv and BN both must be in the same mode
    prepare_qat\w* only works (?:on|for) models in train(?:ing)? mode
  cause: The model is in the wrong mode for this step, or these layers cannot be fused. Only conv or linear, BatchNorm and ReLU can, in that order.
  fix: Call eval() before fuse_modules, and train() before fuse_modules_qat and prepare_qat. Leave other activations out of the list.
  cause_zh: 模型所处的模式不适合这一步，或者这些层不能融合。只有卷积或全连接、BatchNorm、ReLU 按此顺序才能融合。
  fix_zh: fuse_modules 之前调用 eval()，fuse_modules_qat 和 prepare_qat 之前调用 train()。其他激活函数不要放进融合列表。
- code: int8-checkpoint
  example: 'Unexpected key(s) in state_dict: "conv.scale", "conv.zero_point"'
  notebook: 01_load_model
  match: |
    (?:Missing key\(s\) in state_dict[^\n]{0,100000}\s+)?Unexpected key\(s\) in state_dict:[^\n]{0,2000}?[."](?:zero_point|_packed_params|activation_post_process|weight_fake_quant)\b
    Missing key\(s\) in state_dict:[^\n]{0,2000}?[."](?:zero_point|activation_post_process|weight_fake_quant)\b
    Copying from quantized Tensor to non-quantized Tensor
    KeyError: '[\w.]*(?:_packed_params[\w.]*|\.zero_point|\.scale)'
    '\w*(?:Conv|Linear|Packed)\w*' object has no attribute '_modules'
    "copy_" not implemented for \W{1,2}QU?Int8
  cause: The checkpoint and the model are at different stages of quantization, such as int8 weights for a float model. A quantized model also cannot be pickled whole.
  fix: Repeat the same fuse, prepare and convert on a fresh model, and then load. Or save the converted model with torch.jit.save.
  cause_zh: 权重和模型处在量化的不同阶段，例如把 int8 权重加载到浮点模型里。量化后的模型也不能整个用 pickle 保存。
  fix_zh: 在新建的模型上重复同样的 fuse、prepare、convert，然后再加载。或者用 torch.jit.save 保存转换后的模型。
- code: int8-weight-access
  example: quantize_dynamic … 'function' object has no attribute 'dtype'
  match: |
    '(?:function|method)' object has no attribute '(?:dtype|device|t|size|shape|data|is_cuda)'
  near: |
    quantiz
    \.weight
  cause: The code reads a layer's weight as a tensor. In a quantized layer, weight is a method.
  fix: Leave that layer out of the quantization, or call weight().dequantize().
  cause_zh: 代码把某一层的 weight 当作张量来读，而量化层的 weight 是一个方法。
  fix_zh: 不要量化这一层，或者改成调用 weight().dequantize()。
- code: fx-trace
  example: symbolically traced variables cannot be used as inputs to control flow
  match: |
    symbolically traced variables cannot be used
    Proxy object cannot be iterated
    'len' is not supported in symbolic tracing
    '(?:Proxy|Attribute)' object (?:cannot be interpreted as an integer|does not support item assignment)
    must be [^\n]{1,60}, not '?Proxy
    invalid combination of arguments - got \([^\n)]{0,100}Proxy
    proxy\.TraceError
  cause: prepare_fx traces without real tensors, so forward may not branch, loop or call Python's own functions on a tensor or its shape.
  fix: 'List that module in PrepareCustomConfig''s set_non_traceable_module_names, or wrap the function with torch.fx.wrap. `portbook run` with target: cpu accepts code that depends on shapes.'
  cause_zh: prepare_fx 追踪时没有真实的张量，所以 forward 不能根据张量或其形状做分支、循环，也不能对它们调用 Python 内置函数。
  fix_zh: '用 PrepareCustomConfig 的 set_non_traceable_module_names 跳过这个模块，或者用 torch.fx.wrap 包装那个函数。`portbook run` 配合 target: cpu 可以处理依赖形状的代码。'
- code: int8-no-qconfig
  example: None of the submodule got qconfig applied
  match: |
    None of the submodule got qconfig applied
    object has no attribute '(?:qconfig|activation_post_process)'
    must have (?:a valid qconfig|qconfig defined)
  cause: The model has no qconfig, or prepare was skipped or its result dropped, so nothing is quantized.
  fix: Set model.qconfig = torch.ao.quantization.get_default_qconfig(), and write model = prepare(model). Run samples through it, and then write model = convert(model).
  cause_zh: 模型没有设置 qconfig，或者漏掉了 prepare、没有使用它的返回值，所以什么也没有量化。
  fix_zh: 先设置 model.qconfig = torch.ao.quantization.get_default_qconfig()，再写 model = prepare(model)；用样本运行之后，再写 model = convert(model)。
- code: int8-moved
  example: No module named 'torch.ao.quantization.quantize_pt2e'
  match: |
    No module named '?torch\.ao\.quantization\.(?:quantize_pt2e|quantizer|pt2e)
    cannot import name 'capture_pre_autograd_graph'
    prepare(?:_qat)?_fx\(\) missing 1 required positional argument: 'example_inputs'
  cause: The script is for another version of PyTorch's quantization API.
  fix: Import pt2e from torchao.quantization.pt2e, capture with torch.export.export(model, inputs).module(), and give prepare_fx its example_inputs.
  cause_zh: 脚本是按另一个版本的 PyTorch 量化接口写的。
  fix_zh: pt2e 请从 torchao.quantization.pt2e 导入，用 torch.export.export(model, inputs).module() 捕获图；prepare_fx 要传入 example_inputs。
- code: unreached-layer
  example: must run observer before calling calculate_qparams
  notebook: 02_check_device
  rank: general
  match: |
    Must run observer before calling calculate_qparams
  cause: A conv or linear layer never ran during calibration, so it has no scale.
  fix: Run real inputs through the prepared model before converting or saving it. Calibrate every branch, or remove the layer.
  cause_zh: 某个卷积层或全连接层在校准时从未运行，所以没有量化参数。
  fix_zh: 转换或保存之前，先用真实输入运行准备好的模型。每个分支都要校准到，用不到的层请删掉。
