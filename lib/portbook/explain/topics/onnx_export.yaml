title: Exporting to ONNX
title_zh: 导出 ONNX
notebook: 05_save_offline
entries:
- code: onnx-quantized
  example: Exporting the operator 'quantized::linear_dynamic' to ONNX opset version 17 is not supported
  match: |
    Exporting the operator \W?(?:quantized::\w+|(?:aten::)?(?:quantize_per_\w+|_empty_affine_quantized|fused_moving_avg_obs_fake_quant))
    ONNX export failed on an operator with unrecognized namespace \W?quantized::
    PackedParamsBase[^\n]{0,200}(?:__obj_flatten__|does not have a field)
  cause: The model was quantized by PyTorch, and the exporter lacks most of those operators.
  fix: 'Export the float model, and quantize the ONNX file. `portbook run` with target: cpu does both.'
  cause_zh: 模型是用 PyTorch 自带的工具量化的，而导出器不支持其中大部分算子。
  fix_zh: '先导出浮点模型，再量化 ONNX 文件。`portbook run` 配合 target: cpu 可以一次完成。'
- code: onnx-activation
  example: Exporting the operator silu to ONNX opset version 12 is not supported
  match: |
    Exporting the operator \W?(?:aten::)?(?:silu|hardswish|hardsigmoid|mish)\W? to ONNX
  cause: This torch is too old to export that activation.
  fix: Upgrade torch, or write it out before exporting. SiLU is x * torch.sigmoid(x), Hardsigmoid is F.relu6(x + 3) / 6, Hardswish is x times that, and Mish is x * F.softplus(x).tanh().
  cause_zh: 当前的 torch 太旧，无法导出这个激活函数。
  fix_zh: 升级 torch，或者导出前把它展开：SiLU 是 x * torch.sigmoid(x)，Hardsigmoid 是 F.relu6(x + 3) / 6，Hardswish 是再乘以 x，Mish 是 x * F.softplus(x).tanh()。
- code: onnx-opset-low
  example: Support for this operator was added in version 14, try exporting with this version
  match: |
    (?:Exporting the operator [^\n]{1,80} to ONNX opset version \d+ is not supported\. )?Support for this operator was added in version \d+
    Please try opset version \d+
    step!=1 is currently not supported
    ONNX export of [^\n]{1,100} in opset (?:9|10)\b
    ONNX export failed on upsample_\w+ because align_corners
    Couldn't export operator aten::upsample_\w+
  cause: The operator exists only in a later opset than the one asked for.
  fix: Raise opset_version to the one that the message names, or at least to 11. If the runtime needs the lower one, rewrite the operator.
  cause_zh: 这个算子要到更高的 opset 才有。
  fix_zh: 把 opset_version 提高到报错里给出的版本，至少为 11。如果运行时只接受低版本，就改写这个算子。
- code: onnx-adaptive-pool
  example: ONNX export of operator adaptive_avg_pool2d, output size that are not factor of input size
  match: |
    ONNX export (?:of operator|failed on) adaptive[\w]*[^\n]{0,80}
    (?:export|Exporting the) operator \W?(?:aten::)?_?adaptive_(?:avg|max)_pool\w+
  cause: ONNX has no adaptive pooling. It exports only where the input's size is known and a multiple of the output's.
  fix: Export at such a size, without dynamic height and width. Or use AvgPool2d with stride = input // output and kernel = input - (output - 1) * stride, whose windows may differ, so check the accuracy.
  cause_zh: ONNX 没有自适应池化，只有输入尺寸已知且是输出尺寸的整数倍时才能导出。
  fix_zh: 按这样的尺寸导出，高和宽不要设为动态。或者换成 AvgPool2d，取 stride = 输入 // 输出，kernel = 输入 - (输出 - 1) * stride；窗口可能略有不同，请重新核对精度。
- code: onnx-complex
  example: Exporting the operator 'aten::fft_rfft2' to ONNX opset version 17 is not supported
  match: |
    Exporting the operator \W?(?:aten)?(?:::)?(?:fft_\w+|i?stft|view_as_(?:complex|real)|complex|polar)\b
    STFT does not currently support complex types
    ScalarType Complex\w+ is an unexpected tensor scalar type
    Unknown number type: complex
  cause: The tracing exporter has no complex numbers, and so no FFT.
  fix: Export with dynamo=True, which has most of them. Or keep real and imaginary parts as two real tensors, or do the transform outside the model.
  cause_zh: 基于追踪的导出器不支持复数，也就不支持 FFT。
  fix_zh: 改用 dynamo=True 导出，它支持其中的大部分。也可以把实部和虚部写成两个实数张量，或把变换移到模型之外。
- code: onnx-fast-path
  example: Exporting the operator 'aten::_transformer_encoder_layer_fwd' to ONNX opset version 17 is not supported
  match: |
    Exporting the operator \W?(?:aten)?(?:::)?(?:_transformer_encoder_layer_fwd|_native_multi_head_attention|_nested_tensor_from_mask\w*)
  cause: In eval mode without gradients, PyTorch's transformer layers take a fused path that ONNX lacks.
  fix: Call torch.backends.mha.set_fastpath_enabled(False) before exporting, or export outside torch.no_grad().
  cause_zh: 在 eval 模式且关闭梯度时，PyTorch 的 Transformer 层会走融合的快速路径，ONNX 不支持它。
  fix_zh: 导出前调用 torch.backends.mha.set_fastpath_enabled(False)，或者不要在 torch.no_grad() 下导出。
- code: onnx-operator
  example: Exporting the operator ::max_unpool2d to ONNX opset version 13 is not supported
  match: |
    Exporting the operator [^\n]{1,80} to ONNX opset version \d+ is not supported
    Couldn't export operator [\w:]+
    ONNX export failed on (?:ATen operator \w+|an operator with unrecognized namespace \S+|\w+ because)
    No ONNX function found for [^\n]{0,80}
    Unsupported FX nodes[^\n]{0,80}
    UnsupportedOperatorError
  cause: The ONNX exporter has no translation for that operator, in this version of torch and this opset.
  fix: Try a newer torch, a higher opset and dynamo=True. Otherwise write it with simpler operators (max_unpool2d is a scatter into zeros), or cut the model before it. `portbook check RECIPE -p target cuda` names its line.
  cause_zh: 在当前的 torch 版本和 opset 下，ONNX 导出器不支持这个算子。
  fix_zh: 先试试更新的 torch、更高的 opset 和 dynamo=True。仍然不行，就用更基础的算子改写（例如 max_unpool2d 就是向全零张量 scatter），或者在它之前切分模型。`portbook check RECIPE -p target cuda` 会指出它在哪一行。
- code: onnx-not-constant
  example: Failed to export an ONNX attribute 'onnx::Gather', since it's not constant
  match: |
    Failed to export (?:an ONNX attribute|a node)[\s\S]{1,600}?(?:since it's|because it is) not constant
    ONNX symbolic expected a constant value
    ONNX export of [^\n]{1,80}(?:unknown (?:shape|rank|channel size|dimension size)|input size not accessible)
    Unexpected node type: onnx::\w+
    The sizes of the padding must be constant
  cause: A value that ONNX needs as a constant, such as a kernel size, a padding or a weight's shape, is computed from the input during the trace.
  fix: Make it a Python number, with int(x.shape[2]), and leave that axis out of dynamic_axes. For a pool over the whole map, use x.mean((2, 3), keepdim=True).
  cause_zh: ONNX 要求为常量的值（如卷积核大小、padding、权重形状）在追踪时是由输入算出来的。
  fix_zh: 用 int(x.shape[2]) 把它变成 Python 数字，并且不要把这一维放进 dynamic_axes。对整张特征图做池化，请改用 x.mean((2, 3), keepdim=True)。
- code: onnx-opset-unknown
  example: 'Unsupported ONNX opset version: 17'
  match: |
    Unsupported ONNX opset version: \d+
  cause: This torch is too old for that opset.
  fix: Lower opset_version, or upgrade torch. torch 1.3 goes up to 11.
  cause_zh: 当前的 torch 太旧，不支持这个 opset。
  fix_zh: 降低 opset_version，或者升级 torch。torch 1.3 最高支持 11。
- code: onnx-conversion
  example: Failed to convert the model to the target version 11 using the ONNX C API
  match: |
    Failed to convert the model to the target version \d+
    No Adapter (?:From|To) Version \S+ for \w+
    No Previous Version of \w+ exists
  cause: The file was written at a later opset and could not be converted down, so it keeps the later one. The newer exporter starts at 18.
  fix: Export with dynamo=False, which writes the opset directly. In a recipe for cuda, set onnx_opset.
  cause_zh: 文件是按较高的 opset 生成的，向下转换失败，所以仍是高版本。新的导出器最低从 18 开始。
  fix_zh: 加上 dynamo=False，直接按目标 opset 导出。cuda 目标的 recipe 里可以设置 onnx_opset。
- code: onnx-too-large
  example: exceeds maximum protobuf size of 2GB
  match: |
    exceed(?:s|ed) (?:the )?maximum protobuf size of 2GB
    serialized model is larger than the 2GiB limit
    Exporting model exceed maximum protobuf size
    protobuf of onnx model is too large
  cause: An ONNX file holds at most 2 GB. Larger weights must lie beside it as external data.
  fix: Export to a path, not a buffer. Save with save_as_external_data=True, and give the checker and the runtime the path.
  cause_zh: 单个 ONNX 文件最大 2 GB，更大的权重必须作为外部数据放在旁边。
  fix_zh: 导出到文件路径，不要导出到内存。保存时加 save_as_external_data=True，检查和加载时都传路径。
- code: onnx-arguments
  example: number of output names provided (2) exceeded number of outputs (1)
  match: |
    number of (?:input|output) names provided \(\d+\) exceeded
    Failed to convert 'dynamic_axes' to 'dynamic_shapes'
    Detected mismatch between the structure of `inputs` and `dynamic_shapes`
    example_outputs must be provided when exporting
    unexpected keyword argument '(?:example_outputs|enable_onnx_checker|use_external_data_format|_retain_param_name|dynamo)'
  cause: The arguments of torch.onnx.export do not fit the model's inputs and outputs, or this version of torch.
  fix: Export the nn.Module, with one name for each tensor, and drop any argument that this torch rejects. dynamic_axes goes with dynamo=False, and dynamic_shapes with dynamo=True.
  cause_zh: torch.onnx.export 的参数与模型的输入输出不符，或者与当前的 torch 版本不符。
  fix_zh: 直接导出 nn.Module，每个张量对应一个名字，并去掉当前 torch 不接受的参数。dynamic_axes 配 dynamo=False，dynamic_shapes 配 dynamo=True。
- code: onnx-failed
  example: torch.onnx.errors.SymbolicValueError
  rank: general
  match: |
    Unsupported: ONNX export of[^\n]{0,100}
    SymbolicValueError[^\n]{0,100}
    Failed to (?:convert the exported program to an ONNX model|decompose the FX graph)
    OnnxExporterError
    INTERNAL ASSERT FAILED at \S*passes[/\\]onnx
    ONNX export failed[^\n]{0,100}
  cause: The exporter knows the operator, but not in the form that the model uses.
  fix: Try the other exporter (dynamo=True or False), a higher opset and fixed shapes. Otherwise rewrite the line that the message points to.
  cause_zh: 导出器认识这个算子，但不支持模型里的这种用法。
  fix_zh: 试试另一个导出器（dynamo=True 或 False）、更高的 opset 和固定的形状。仍然不行，就改写报错指向的那一行。
