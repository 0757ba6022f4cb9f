title: ONNX Runtime
title_zh: ONNX Runtime
notebook: 05_save_offline
entries:
- code: ort-conv-integer
  example: Could not find an implementation for ConvInteger(10) node
  notebook: 03_quantize_layers
  match: |
    Could not find an implementation for (?:the node \S{0,200}?)?ConvInteger
  cause: Dynamic quantization gave the convs int8 weights, and this ONNX Runtime has ConvInteger only for uint8.
  fix: 'Quantize a conv net statically, with quantize_static or with `portbook run` and target: cpu. weight_type=QuantType.QUInt8 also loads, but is often slower than float.'
  cause_zh: 动态量化把卷积权重量化成了 int8，而当前的 ONNX Runtime 只有 uint8 的 ConvInteger。
  fix_zh: '卷积网络请做静态量化：用 quantize_static，或 `portbook run` 配合 target: cpu。改成 weight_type=QuantType.QUInt8 也能加载，但往往比浮点还慢。'
- code: ort-no-kernel
  example: 'NOT_IMPLEMENTED : Could not find an implementation for Where(9) node'
  match: |
    Could not find an implementation for[^\n]{0,80}
    Failed to find kernel for[^\n]{0,60}
  cause: ONNX Runtime has no kernel for that operator with those types, often float64, half, bool or int64, or is too old for its version.
  fix: Export with the model and the inputs in float32, and cast that operator's inputs with .float(). Otherwise upgrade onnxruntime.
  cause_zh: ONNX Runtime 没有这个算子在该数据类型下的实现（常见于 float64、half、bool、int64），或者它的版本太旧。
  fix_zh: 导出时模型和输入都用 float32，并用 .float() 转换这个算子的输入。仍然不行就升级 onnxruntime。
- code: onnx-ir-version
  example: 'Unsupported model IR version: 10, max supported IR version: 9'
  match: |
    Unsupported model IR version[^\n]{0,50}
    Unknown model file format version
    model ir_version (?:\d+ )?is higher than the checker
  cause: The file was written by a newer onnx package than this runtime knows.
  fix: Upgrade onnxruntime. Or set model.ir_version to the highest that the message allows, and save it again.
  cause_zh: 生成这个文件的 onnx 包比当前的运行时新。
  fix_zh: 升级 onnxruntime；或者把 model.ir_version 改成报错里允许的最高版本后重新保存。
- code: onnx-opset-unknown
  example: Current official support for domain ai.onnx is till opset 15
  match: |
    Opset \d+ is under development
    official support for domain \S+ is till opset \d+
    only \W?guarantees\W? support for models stamped with official
  cause: The file's opset is newer than this ONNX Runtime.
  fix: Upgrade onnxruntime, or export with an opset_version no higher than the message names.
  cause_zh: 文件的 opset 高于当前 ONNX Runtime 支持的版本。
  fix_zh: 升级 onnxruntime，或者导出时让 opset_version 不超过报错里给出的版本。
- code: onnx-unreadable
  example: 'INVALID_PROTOBUF : Load model from model.onnx failed:Protobuf parsing failed'
  match: |
    Protobuf parsing failed
    INVALID_PROTOBUF
    DecodeError: (?:Error parsing message|Truncated message|Wrong wire type)
    No graph was found in the protobuf
    ModelProto does not have a graph
    does not have an ir_version set
  cause: The file is no whole ONNX model. It is cut off, a Git LFS pointer, or another format, such as a .pth.
  fix: Check its size, and download or export it again. Renaming a checkpoint does not convert it.
  cause_zh: 这个文件不是完整的 ONNX 模型：可能被截断了、只是 Git LFS 指针，或者其实是 .pth 等其他格式。
  fix_zh: 检查文件大小，重新下载或导出。把权重文件改个后缀并不能完成转换。
- code: onnx-external-data
  example: 'External data path does not exist: "model.onnx.data"'
  match: |
    External data path (?:validation failed|does not exist)
    should be stored in [^\n]{1,300}, but it (?:doesn't exist|is not)
    (?:No such file or directory|cannot find the file specified)[^\n]{0,200}\.onnx[._]data
    \.onnx[._]data[^\n]{0,60}(?:No such file|failed|cannot find)
    model_path must not be empty
  cause: The weights lie in a second file, such as model.onnx.data, which was not found.
  fix: Keep that file beside the .onnx under its first name, and open the model by its path. external_data=False exports a single file.
  cause_zh: 权重存放在另一个文件里（如 model.onnx.data），但没有找到它。
  fix_zh: 把那个文件按原名放在 .onnx 旁边，并通过路径打开模型。导出时加 external_data=False 可以得到单个文件。
- code: ort-input-type
  example: 'Unexpected input data type. Actual: (tensor(double)) , expected: (tensor(float))'
  match: |
    Unexpected input data type[^\n]{0,80}
    Input must be a list of dictionaries or a single numpy array
    run\(\): incompatible function arguments
  cause: An input is not a NumPy array of the type that the model declares. NumPy makes float64 by default, and int32 on Windows before version 2.
  fix: 'Pass session.run(None, {name: array}), and convert last, after normalising, as in x.astype(np.float32). session.get_inputs() lists the types.'
  cause_zh: 某个输入不是模型所声明类型的 NumPy 数组。NumPy 默认生成 float64；在 Windows 上，2.0 之前的整数默认是 int32。
  fix_zh: '按 session.run(None, {name: array}) 调用，并在归一化之后再转换类型，例如 x.astype(np.float32)。session.get_inputs() 会列出各输入的类型。'
- code: ort-input-name
  example: Invalid Feed Input Name:images
  match: |
    Invalid (?:Feed )?(?:Input|Output) Name\s?:[^\n]{0,60}
    Required inputs \([^\n]{1,300}\) are missing from input feed
    Model requires \d+ inputs\. Input Feed contains
    (?:input|output) name cannot be empty
    Missing Input: \S+
    NULL input supplied for input
  cause: The names that are fed or fetched are not the model's. The exporter also drops any input that the outputs do not depend on.
  fix: Take the names from session.get_inputs() and get_outputs(). In C++, copy each into a std::string, since GetInputNameAllocated frees its own.
  cause_zh: 传入或请求的名字与模型里的不一致。导出器还会删掉与输出无关的输入。
  fix_zh: 从 session.get_inputs() 和 get_outputs() 获取名字。C++ 中要把名字复制到 std::string，因为 GetInputNameAllocated 返回的内存会被释放。
- code: ort-input-shape
  example: 'Got invalid dimensions for input: images'
  match: |
    Got invalid dimensions for input[^\n]{0,60}
  cause: The input has another shape than the file was exported with, on an axis that is not dynamic.
  fix: Resize it and lay it out (NCHW) as Expected says, or export again with that axis in dynamic_axes.
  cause_zh: 输入的形状与导出时不同，而那一维不是动态的。
  fix_zh: 按报错里的 Expected 调整尺寸和排布（NCHW），或者把这一维加入 dynamic_axes 后重新导出。
- code: ort-text-too-long
  example: "running Add node. Name:'/embeddings/Add_1' Status Message: Attempting to broadcast an axis by a dimension other than 1. 512 by 731"
  match: |
    Name:'[^'\n]{0,80}embeddings[/.](?:Add|Expand)[^\n]{0,600}(?:dimension other than 1\. (?:77|128|256|384|512|514|1024|2048) by \d+|invalid expand shape)
    Name:'[^'\n]{0,80}(?:position_embeddings?|wpe|embed_positions)[/.]Gather[^\n]{0,300}out of data bounds
  cause: The text has more tokens than the model has positions. The model itself has this limit, so another export does not help.
  fix: Truncate the text, as in tokenizer(text, truncation=True, max_length=N), where N is the model's max_position_embeddings. Or split it into pieces.
  cause_zh: 文本的 token 数超过了模型的位置数。这是模型本身的上限，重新导出没有用。
  fix_zh: 截断文本，例如 tokenizer(text, truncation=True, max_length=N)，其中 N 是模型的 max_position_embeddings；或者把文本分段。
- code: ort-topk-too-few
  example: k argument [300] should not be greater than specified axis dim value [189]
  notebook: 04_trace
  match: |
    k argument \[\d+\] should not be greater than specified axis dim value(?: \[\d+\])?
  cause: The export has frozen the k of a topk, and this input has fewer candidates. A Python min(k, n) keeps only the example's result.
  fix: Use inputs that are as large as the example. Or pad the scores to at least k before topk, and export again. x.sort(descending=True) with a slice [:k] works for any size too.
  cause_zh: 导出时 topk 的 k 被固定了，而这个输入的候选数量更少。Python 的 min(k, n) 只保留示例输入的结果。
  fix_zh: 使用不小于示例的输入；或者在 topk 之前把分数补齐到至少 k 个，再重新导出。用 x.sort(descending=True) 加切片 [:k] 也适用于任何尺寸。
- code: ort-frozen-shape
  example: The input tensor cannot be reshaped to the requested shape
  notebook: 04_trace
  match: |
    cannot be reshaped to the requested shape
    Attempting to broadcast an axis by a dimension other than 1
    operand cannot broadcast on dim
    Shape mismatch attempting to re-use buffer
    Non concat axis dimensions must match
    MatMul dimension mismatch
    invalid expand shape
    The dimension with value zero exceeds the dimension size
    Cannot split using values in 'split' attribute
  cause: The file accepts this input's shape, but a size inside it does not follow. The export froze the example's size, the input is no multiple of the stride, or a tensor is empty.
  fix: Try the shape that it was exported with. If that works, take sizes from x.shape without int(), len() or a cached tensor, and export again; `portbook check RECIPE -p target cuda` with samples of two shapes names the line.
  cause_zh: 文件接受这个输入形状，但内部某个尺寸没有跟着变：导出时固定成了示例输入的尺寸、输入不是步长的整数倍，或者出现了空张量。
  fix_zh: 先试试导出时的形状。如果正常，就让尺寸直接取自 x.shape，不要用 int()、len() 或缓存的张量，然后重新导出；给 `portbook check RECIPE -p target cuda` 两种形状的样本，它会指出是哪一行。
- code: ort-unknown-operator
  example: No Op registered for DeformConv2d with domain_version of 11
  match: |
    No Op registered for \w+
    is not a registered function/op
    No opset import for domain
    ATen is not implemented
  cause: The file has an operator that this runtime does not know. It is a custom one, an ATen fallback, or from a later opset than the file or the runtime has.
  fix: Export without operator_export_type, at an opset that has the operator, and upgrade onnxruntime. For a custom one, call SessionOptions.register_custom_ops_library; a TensorRT plugin runs only in TensorRT.
  cause_zh: 文件里有当前运行时不认识的算子：自定义算子、ATen 回退算子，或者属于比文件或运行时更高的 opset。
  fix_zh: 导出时不要设置 operator_export_type，选用包含该算子的 opset，并升级 onnxruntime。自定义算子要用 SessionOptions.register_custom_ops_library 注册；TensorRT 插件只能在 TensorRT 里运行。
- code: onnx-types
  example: 'Type Error: Type ''tensor(bool)'' of input parameter (mask) of operator (CumSum) is invalid'
  match: |
    Type 'tensor\(\w+\)' of input parameter[^\n]{0,200}is invalid
    Type parameter \(\w+\) (?:of Optype \(\w+\) )?bound to different types
    has (?:unsupported|inconsistent) type:? tensor\(\w+\)
    Type \(tensor\(\w+\)\) of output arg [^\n]{1,300}does not match expected type
  cause: An operator in the file gets a type that ONNX does not allow it, or two different types. PyTorch converts those silently, and the exporter, or a conversion to half, did not.
  fix: Cast that operator's inputs to one type in the model, as with mask.float(), and export again from float32.
  cause_zh: 文件里某个算子收到了 ONNX 不允许的类型，或者两种不同的类型。PyTorch 会自动转换，而导出器或转半精度的工具没有转换。
  fix_zh: 在模型里把这个算子的输入显式转成同一种类型，例如 mask.float()，再从 float32 模型重新导出。
- code: onnx-mixed-opsets
  example: 'Unrecognized attribute: axes for operator Unsqueeze'
  match: |
    Unrecognized attribute: \w+ for operator \w+
    has input size \d+ not in range \[min
    Required attribute '\w+' is missing
  cause: A node is written in the form of another opset than the file declares, or than this runtime knows. A tool changed the number without converting the nodes.
  fix: Export again at the opset that you need, or convert with onnx.version_converter, and upgrade onnxruntime.
  cause_zh: 某个节点的写法属于另一个 opset，与文件声明的或运行时支持的不符。通常是某个工具只改了版本号，没有转换节点。
  fix_zh: 直接按需要的 opset 重新导出，或用 onnx.version_converter 转换，并升级 onnxruntime。
- code: ort-providers
  example: This ORT build has ['CUDAExecutionProvider', 'CPUExecutionProvider'] enabled
  match: |
    This ORT build has \[
    you are required to explicitly set the providers parameter
  cause: This version of ONNX Runtime wants the execution providers named.
  fix: Pass providers=["CUDAExecutionProvider", "CPUExecutionProvider"] to InferenceSession, or only the second.
  cause_zh: 这个版本的 ONNX Runtime 要求显式指定 execution provider。
  fix_zh: 给 InferenceSession 传入 providers=["CUDAExecutionProvider", "CPUExecutionProvider"]，或者只传后者。
- code: ort-cuda
  example: Failed to create CUDAExecutionProvider
  match: |
    Failed to create (?:CUDA|Tensorrt)ExecutionProvider
    Failed to load library \S*onnxruntime_providers_\w+
    LoadLibrary failed with error 12[67]
    Error loading "[^\n"]{0,300}onnxruntime_providers_\w+
    CUDA_PATH is set but CUDA wasn't able to be loaded
    Specified provider '\w+' is not in available provider names
  cause: ONNX Runtime cannot use the GPU. The package is the CPU one, or the CUDA and cuDNN that it was built for are not on the library path.
  fix: Uninstall onnxruntime, and install only the onnxruntime-gpu for your major versions of CUDA and cuDNN. Importing torch first lends it torch's libraries.
  cause_zh: ONNX Runtime 用不了 GPU：装的是 CPU 版，或者库路径里没有它所需版本的 CUDA 和 cuDNN。
  fix_zh: 卸载 onnxruntime，只安装与 CUDA、cuDNN 大版本匹配的 onnxruntime-gpu。先 import torch，可以让它借用 torch 自带的库。
- code: ort-memory
  example: Failed to allocate memory for requested buffer of size 1073741824
  match: |
    Failed to allocate memory for requested buffer
    Status Message: (?:bad allocation|std::bad_alloc)
    Available memory of \d+ is smaller than requested bytes
  cause: ONNX Runtime ran out of memory, on the GPU or the host, whichever runs that node.
  fix: Use a smaller input or batch, close other sessions, and raise gpu_mem_limit if it is set. If the size is absurd, check the input's shape.
  cause_zh: ONNX Runtime 内存不足；该节点在 GPU 上运行就是显存，否则是主机内存。
  fix_zh: 减小输入或 batch，关闭其他 session；如果设置了 gpu_mem_limit，就调大它。申请的大小离谱时，请检查输入形状。
- code: ort-threads
  example: pthread_setaffinity_np failed
  match: |
    pthread_setaffinity_np failed
  cause: ONNX Runtime pins its threads to cores that this container or job may not use.
  fix: Set intra_op_num_threads and inter_op_num_threads in SessionOptions, which turns the pinning off.
  cause_zh: ONNX Runtime 把线程绑定到了当前容器或任务无权使用的核上。
  fix_zh: 在 SessionOptions 里显式设置 intra_op_num_threads 和 inter_op_num_threads，这样就不会再绑核。
- code: ort-environment
  example: Attempt to use DefaultLogger but none has been registered
  match: |
    Attempt to use DefaultLogger but none has been registered
  cause: The Ort::Env was not made yet, or was destroyed while its session lives.
  fix: Make one Ort::Env first, and keep it as long as any session, as a member or a static.
  cause_zh: Ort::Env 还没有创建，或者在 session 仍在使用时就被销毁了。
  fix_zh: 最先创建一个 Ort::Env，并把它存为成员或静态变量，让它比所有 session 活得久。
- code: ort-api-version
  example: The given version [17] is not supported, only version 1 to 10 is supported in this build
  match: |
    The given version \[\d+\] is not supported
    The requested API version \[\d+\] is not available
  cause: The program was compiled with newer headers than the ONNX Runtime library that it loads. Windows has an old one in System32.
  fix: Put the library that belongs to the headers beside the program, or first on LD_LIBRARY_PATH.
  cause_zh: 编译时用的头文件比实际加载的 ONNX Runtime 库新。Windows 的 System32 里就有一份旧的。
  fix_zh: 把与头文件配套的库放在程序旁边，或放到 LD_LIBRARY_PATH 最前面。
- code: ort-calibration
  example: 'ValueError: No data is collected.'
  notebook: 03_quantize_layers
  match: |
    No data is collected
    No collector created and can't generate calibration data
  cause: The calibration reader gave no sample. It is empty, or was used up by an earlier call.
  fix: Make a new reader for each call of quantize_static, and check that its first get_next() returns a dict of arrays.
  cause_zh: 校准数据读取器没有给出任何样本：它是空的，或者已被上一次调用读完。
  fix_zh: 每次调用 quantize_static 都新建一个读取器，并确认第一次 get_next() 返回的是由数组组成的字典。
- code: ort-quantizer
  example: Quantization parameters are not specified for param 310
  notebook: 03_quantize_layers
  match: |
    Quantization parameters are not specified for param
    Expected \S+ to be an initializer
    Unable to find data type for weight_name
    Incomplete symbolic shape inference
    which does not support quantization
    Only an existing tensor can be modified
  cause: ONNX Runtime's quantizer met a tensor without a known type, range or constant value. The file was not prepared, is in half, or has an old opset.
  fix: Export in float32 at opset 13 or later, and run quant_pre_process first, with skip_symbolic_shape=True if it fails. List any node that remains in nodes_to_exclude.
  cause_zh: ONNX Runtime 的量化工具遇到了类型、范围或常量值未知的张量：文件没有预处理、是半精度，或者 opset 太低。
  fix_zh: 用 float32、opset 13 及以上导出，并先运行 quant_pre_process（失败时加 skip_symbolic_shape=True）。仍然报错的节点放进 nodes_to_exclude。
- code: other-runtime
  example: 'DNN/ONNX: ERROR during processing node with 2 inputs and 1 outputs'
  match: |
    DNN/ONNX: ERROR during processing node
    Node \[[^\]]{1,80}\]:\([^\n]{0,200} parse error
    Can't create layer "[^\n]{1,200} of type
    No importer registered for op
    getPluginCreator could not find plugin
  cause: OpenCV's or TensorRT's reader of ONNX lacks that operator, or its form in this opset, or cannot follow dynamic shapes.
  fix: Export with fixed shapes at a lower opset, such as 12, or upgrade that runtime. If ONNX Runtime runs the file, the file is sound.
  cause_zh: OpenCV 或 TensorRT 的 ONNX 解析器不支持这个算子、不支持它在该 opset 下的写法，或者处理不了动态形状。
  fix_zh: 用固定形状和较低的 opset（如 12）导出，或者升级那个运行时。只要 ONNX Runtime 能运行，文件本身就没有问题。
- code: onnx-invalid
  example: '[ShapeInferenceError] Incompatible dimensions'
  rank: general
  match: |
    \[(?:Shape|Type)InferenceError\][^\n]{0,100}
    This is an invalid model[^\n]{0,100}
    INVALID_GRAPH
    must be topologically sorted
    must be in single static assignment
    onnx[\w.]*\.ValidationError
  cause: The file contradicts itself, in its shapes or its wiring. The exporter, or a tool that edited it later, wrote it wrongly.
  fix: Run onnx.checker.check_model(path, full_check=True) after each tool, to find the one at fault. Export again with a current torch, without simplifying; after editing shapes, clear graph.value_info.
  cause_zh: 文件内部的形状或连接关系自相矛盾，是导出器或后来修改它的工具写错了。
  fix_zh: 每经过一个工具就运行 onnx.checker.check_model(path, full_check=True)，找出是哪一步出错。用较新的 torch 重新导出，先不做简化；改过形状后要清空 graph.value_info。
- code: ort-node-failed
  example: Non-zero status code returned while running Conv node
  rank: general
  match: |
    Non-zero status code returned while running[^\n]{0,100}
  cause: The file loaded, and one node failed on this input. Most often the input has another shape or range than the export's example.
  fix: Feed that example, on CPUExecutionProvider. If it works, compare the two inputs, and then the providers; the Status Message gives the node's own reason. In C++, keep the Ort::Env and the input's buffer alive.
  cause_zh: 文件能加载，但某个节点在这个输入上失败了。多半是输入的形状或取值范围与导出时的示例不同。
  fix_zh: 先在 CPUExecutionProvider 上用导出时的示例输入运行。如果正常，再依次对比输入和 provider；Status Message 里是该节点给出的原因。C++ 中还要保证 Ort::Env 和输入缓冲区没有被提前释放。
- code: ort-output-shape
  example: Expected shape from model of {1,1000} does not match actual shape of {4,1000} for output
  rank: warning
  match: |
    Expected shape from model of \S+ does not match actual shape
  cause: An output was declared with the example's shape, and has another. The values are not affected.
  fix: List the outputs in dynamic_axes too.
  cause_zh: 输出声明的是示例输入对应的形状，与实际形状不同。数值不受影响。
  fix_zh: 把输出也写进 dynamic_axes。
- code: ort-weights-as-inputs
  example: Initializer conv1.weight appears in graph inputs and will not be treated as constant
  rank: warning
  match: |
    Initializer \S+ appears in graph inputs
  cause: The file lists its weights as inputs too, as old exporters did. The results are right, but some optimisations are skipped.
  fix: Export with keep_initializers_as_inputs=False.
  cause_zh: 文件把权重也列成了输入，旧版导出器会这样做。结果是对的，但有些优化会被跳过。
  fix_zh: 导出时加上 keep_initializers_as_inputs=False。
