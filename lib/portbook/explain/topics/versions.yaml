title: Versions that do not fit, and the SDK's torch 1.3
title_zh: 版本不匹配，以及 SDK 自带的 torch 1.3
notebook: 05_save_offline
entries:
- code: zip-checkpoint
  example: weights.pth is a zip archive (did you mean to use torch.jit.load()?)
  match: |
    is a zip archive \(did you mean to use torch\.jit\.load
  cause: The checkpoint is in the zip format, which torch 1.3 cannot read.
  fix: In the newer torch, save it with _use_new_zipfile_serialization=False. The bundle's weights.pth already is.
  cause_zh: 权重文件是 zip 格式，torch 1.3 读不了。
  fix_zh: 在新版 torch 里加上 _use_new_zipfile_serialization=False 重新保存。portbook 生成的 weights.pth 已经是这种格式。
- code: newer-layer
  example: Can't get attribute 'SiLU' on <module 'torch.nn.modules.activation'
  match: |
    Can't get attribute '\w+' on <module 'torch
    Can't get attribute '(?:SiLU|Hardswish|Mish|GELU)'
    module 'torch[\w.]*' has no attribute '(?:SiLU|Hardswish|Hardsigmoid|Mish|GELU|RMSNorm|PixelUnshuffle|Unflatten)'
  cause: The model uses a layer that this older torch does not have.
  fix: Ship a state dict and rewrite the layer, such as SiLU as x * torch.sigmoid(x). The bundle's model.py is that rewrite.
  cause_zh: 模型用到了这个旧版 torch 里还没有的层。
  fix_zh: 只传 state dict，并改写这一层，例如把 SiLU 写成 x * torch.sigmoid(x)。portbook 生成的 model.py 已经改写好了。
- code: newer-torchscript
  example: Attempted to read a PyTorch file with version 3, but the maximum supported version for reading is 1
  match: |
    version_(?:number)? <= kMaxSupportedFileFormatVersion
    maximum supported version for reading is
    INVALID_ARGUMENT:[^\n]{0,200}Cannot find field
    Unknown type name 'NoneType'
    file not found: \S*model\.json
    aten::_convolution\([^\n]{0,400}\s+Expected at most 12 arguments
    Expected at most 12 arguments but found 13
  cause: The file was written by a newer torch than the one that reads it.
  fix: Trace in the old interpreter, as compile.py does, or use a libtorch as new as the writer. Save a plain checkpoint with _use_new_zipfile_serialization=False.
  cause_zh: 写这个文件的 torch 比读它的版本新。
  fix_zh: 像 compile.py 那样在旧版解释器里追踪，或者换用不低于写入方版本的 libtorch。普通权重则加上 _use_new_zipfile_serialization=False 重新保存。
- code: older-torchscript
  example: Legacy model format is not supported on mobile
  match: |
    Legacy model format is not supported
    minimum supported version for reading is
  cause: The TorchScript file is in the format of torch 1.2 or older, which this libtorch no longer reads, on any platform.
  fix: Trace the model again with today's torch. Without its code, load the file in torch 1.4 and save it again.
  cause_zh: 这个 TorchScript 文件是 torch 1.2 或更早版本的格式，当前的 libtorch 已经不再支持，与是不是移动端无关。
  fix_zh: 用现在的 torch 重新追踪模型。没有模型代码的话，用 torch 1.4 加载这个文件再重新保存。
- code: newer-function
  example: meshgrid() got an unexpected keyword argument 'indexing'
  match: |
    got an unexpected keyword argument '(?:indexing|rounding_mode|recompute_scale_factor|antialias|approximate|batch_first|persistent|weights_only|_use_new_zipfile_serialization)'
    'weights_only' is an invalid keyword argument
    module 'torch(?:\.nn\.functional|\.cuda)?' has no attribute '(?:maximum|minimum|amax|square|clip|concat|hstack|vstack|movedim|swapaxes|tile|permute|broadcast_to|nan_to_num|logical_and|floor_divide|true_divide|searchsorted|tensor_split|outer|inference_mode|autocast|amp|fx|linalg|compile|ao|scaled_dot_product_attention)'
    'Tensor' object has no attribute '(?:clip|amax|square|movedim|tile|nan_to_num|tensor_split|unflatten)'
    No module named '?torch\.(?:fx|ao|cuda\.amp|amp)\b
    cannot import name '(?:amp|autocast)'
    argument 'padding' \(position 5\) must be tuple of ints, not str
  cause: The code uses a function or an argument that this older torch does not have.
  fix: Upgrade torch if you can. For the SDK's torch 1.3, port the model with `portbook run`, whose model.py uses only what that version has.
  cause_zh: 代码用到了这个旧版 torch 里还没有的函数或参数。
  fix_zh: 能升级就升级 torch。如果是 SDK 自带的 torch 1.3，请用 `portbook run` 移植，生成的 model.py 只用该版本已有的功能。
- code: removed-function
  example: No module named 'torch._six'
  notebook: 01_load_model
  match: |
    No module named '?torch\._six
    from 'torch\._six'
    No module named '?torchvision\.(?:models\.utils|transforms\.functional_tensor)
    cannot import name '(?:model_urls|_new_empty_tensor)' from 'torchvision
    module 'numpy' has no attribute '(?:int|float|bool|object)'
  cause: The model's code was written for an older torch, torchvision or NumPy, and uses a name that has since been removed.
  fix: Change that line. Use collections.abc and math.inf for torch._six, torch.hub for load_state_dict_from_url, torchvision.transforms.functional for functional_tensor, and int or float for NumPy's aliases.
  cause_zh: 模型代码是为旧版 torch、torchvision 或 NumPy 写的，用到的名字在新版里已被移除。
  fix_zh: 修改这一行：torch._six 换成 collections.abc 和 math.inf，load_state_dict_from_url 从 torch.hub 导入，functional_tensor 换成 torchvision.transforms.functional，np.int、np.float 换成 int、float。
- code: no-torchscript
  example: module 'torch.jit' has no attribute 'trace'
  notebook: 04_trace
  match: |
    module 'torch\.jit' has no attribute '(?:trace|trace_module|script|save|load|freeze)'
    cannot import name '(?:trace|script|save|load|freeze)' from 'torch\.jit'
    TorchScript archives are no longer supported
  cause: torch 2.16 has removed the public functions of TorchScript.
  fix: Use torch.export.export and torch.export.save. A port with portbook still writes TorchScript on that torch, and portbook.trace.open_archive loads it.
  cause_zh: torch 2.16 移除了 TorchScript 的公开函数。
  fix_zh: 改用 torch.export.export 和 torch.export.save。在这个版本上，portbook 移植时仍会生成 TorchScript 文件，可用 portbook.trace.open_archive 加载。
- code: pre-zip-checkpoint
  example: Cannot use ``weights_only=True`` with a checkpoint that is not in the zipfile format
  match: |
    with a checkpoint that is not in the zipfile format
  cause: The file is in the format from before torch 1.6, as a bundle's files must be. From torch 2.16 on, torch.load refuses that format by default. It says the same of a file that is no checkpoint, such as a Git LFS pointer or a web page.
  fix: In a bundle, use read from its reading.py. Name any other file as the recipe's checkpoint, or pass weights_only=False if you trust it.
  cause_zh: 文件是 torch 1.6 之前的格式，部署包里的文件也必须用这种格式。从 torch 2.16 起，torch.load 默认拒绝它。对于 Git LFS 指针、网页等根本不是权重的文件，报错也一样。
  fix_zh: 部署包里的文件请用其中 reading.py 的 read 读取。其他文件可填到 recipe 的 checkpoint；确信来源可靠时，也可以加 weights_only=False。
- code: changed-behaviour
  example: Integer division of tensors using div or / is no longer supported
  notebook: 01_load_model
  match: |
    Integer division of tensors using div or / is no longer supported
    Subtraction, the `-` operator, with (?:a|two) bool tensors? is not supported
    'lengths' argument should be a 1D CPU int64 tensor
    masked_fill_? only supports boolean masks
  cause: The model's code was written for an older torch, and this one is stricter on that line.
  fix: Write // for an integer division, ~mask for 1 - mask, mask.bool() for a mask of bytes, and lengths.cpu() for a packed sequence.
  cause_zh: 模型代码是为旧版 torch 写的，而当前版本对这一行的要求更严格。
  fix_zh: 整数除法改用 //，1 - mask 改成 ~mask，uint8 掩码加上 .bool()，打包序列的长度改成 lengths.cpu()。
- code: torchvision-version
  example: operator torchvision::nms does not exist
  notebook: 01_load_model
  match: |
    operator torchvision::\w+ does not exist
    Couldn't load custom C\+\+ ops
    No such operator torchvision::
    Could not run 'torchvision::\w+' with arguments from the 'CUDA' backend
    partially initialized module 'torchvision' has no attribute 'extension'
  cause: torchvision was built for another torch, or for the CPU beside a CUDA torch.
  fix: Uninstall both, and install the matching pair in one command, from one source.
  cause_zh: torchvision 与 torch 版本不配套，或者 torch 是 CUDA 版而 torchvision 是 CPU 版。
  fix_zh: 把两者都卸载，再用一条命令从同一个源安装配套的版本。
- code: numpy-version
  example: 'RuntimeError: Numpy is not available'
  notebook: 01_load_model
  rank: general
  match: |
    Numpy is not available
    compiled using NumPy 1\.x cannot be run in
    _ARRAY_API not found
    numpy\.dtype size changed
  cause: torch, onnxruntime or another compiled package was built for another NumPy, usually for NumPy 1 where 2 is installed.
  fix: Run pip install "numpy<2", or upgrade that package.
  cause_zh: torch、onnxruntime 等带编译代码的包与当前 NumPy 不匹配，通常是它按 NumPy 1 编译，而环境里装的是 NumPy 2。
  fix_zh: 运行 pip install "numpy<2"，或者升级那个包。
- code: onnx-packages
  example: No module named 'onnxscript'
  match: |
    No module named '?(?:onnx|onnxscript|onnxruntime|onnx_ir)\b
    Module onnx is not installed
    module '(?:onnx|onnx_ir|onnx\.helper|onnxscript[\w.]*|ml_dtypes)' has no attribute '\w+'
    module 'torch\.onnx' has no attribute '(?:dynamo_export|_export)'
    Descriptors can\s?not be created directly
  cause: A package that ONNX needs is missing, or its version does not fit the others.
  fix: Run pip install --upgrade onnx onnxscript onnxruntime, and export with torch.onnx.export. With dynamo=False it needs only onnx.
  cause_zh: 缺少 ONNX 所需的某个包，或者这些包的版本互不匹配。
  fix_zh: 运行 pip install --upgrade onnx onnxscript onnxruntime，并用 torch.onnx.export 导出。加上 dynamo=False 时只需要 onnx。
- code: missing-package
  example: No module named 'timm'
  notebook: 01_load_model
  rank: general
  match: |
    No module named '[\w.]+'
  cause: This Python cannot import that module. It is not installed here, its folder is not on the path, or the installed version of its package has moved it.
  fix: If it is the model's own code, list its folder in import_paths, and build any extension that it has. Otherwise install the version that the model's requirements name, with python -m pip.
  cause_zh: 当前的 Python 导入不了这个模块：没有安装、所在目录不在搜索路径里，或者已安装的版本里它换了位置。
  fix_zh: 如果是模型自己的代码，把所在目录加入 import_paths，带扩展的要先编译。否则用 python -m pip 安装模型的依赖清单里指定的版本。
