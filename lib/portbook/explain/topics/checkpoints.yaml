title: Loading a checkpoint
title_zh: 加载权重
notebook: 01_load_model
entries:
- code: profiler-keys
  example: 'Unexpected key(s) in state_dict: "total_ops", "total_params"'
  match: |
    key\(s\) in state_dict: "[\w.]*total_(?:ops|params)"
    object has no attribute 'total_(?:ops|params)'
  cause: A FLOP counter, such as thop, left its counters total_ops and total_params in the model. They are no weights.
  fix: 'Drop those keys before loading, as in {k: v for k, v in state.items() if not k.endswith(("total_ops", "total_params"))}. Profile a copy of the model from now on.'
  cause_zh: thop 之类的计算量统计工具把计数器 total_ops 和 total_params 留在了模型里，它们并不是权重。
  fix_zh: '加载前去掉这些键：{k: v for k, v in state.items() if not k.endswith(("total_ops", "total_params"))}。以后请在模型的副本上统计计算量。'
- code: stale-buffers
  example: 'Unexpected key(s) in state_dict: "embeddings.position_ids".'
  match: |
    key\(s\) in state_dict:(?: "[\w.]*(?:position_ids|num_batches_tracked|attn\.(?:masked_)?bias|anchor_grid)",?){1,2000}(?:\.|\s*\Z)
  cause: The only keys that differ are buffers that some versions of the library save and others do not. Nothing learned is lost.
  fix: Drop them from the checkpoint if they are unexpected, or copy them from model.state_dict() if they are missing. Then load strictly.
  cause_zh: 对不上的只是几个缓冲区，库的有些版本保存它们，有些不保存。训练得到的参数一个也不少。
  fix_zh: 多出来的就从权重里删掉，缺少的就从 model.state_dict() 里补上，然后照常严格加载。
- code: optimizer-file
  example: 'Missing key(s) in state_dict: "conv.weight". Unexpected key(s) in state_dict: "state", "param_groups"'
  match: |
    (?:Missing key\(s\) in state_dict[^\n]{0,200000}\s+)?Unexpected key\(s\) in state_dict: "state", "param_groups"
  cause: The file holds the optimizer's state, not the model's weights.
  fix: Load the file that was saved from model.state_dict().
  cause_zh: 这个文件里存的是优化器的状态，不是模型的权重。
  fix_zh: 请加载由 model.state_dict() 保存的那个文件。
- code: key-prefix
  example: 'Missing key(s) in state_dict: "conv.weight". Unexpected key(s) in state_dict: "module.conv.weight"'
  match: |
    Missing key\(s\) in state_dict: "([\w.]+)"[\s\S]{0,200000}?Unexpected key\(s\) in state_dict: "[\w.]+\.\1"
    Missing key\(s\) in state_dict[\s\S]{0,200000}?Unexpected key\(s\) in state_dict:(?: "(?!\w*(?:token|embed|scale|bias|weight"|gamma|beta|alpha|anchor))\w+",?)++(?!\s+")
    Missing key\(s\) in state_dict: "(?:\w+\.){1,3}(\w+\.[\w.]+)"[\s\S]{0,200000}?Unexpected key\(s\) in state_dict: "\1"
    Missing key\(s\) in state_dict[\s\S]{0,200000}?Unexpected key\(s\) in state_dict: "(?:module|_orig_mod)\.
    Missing key\(s\) in state_dict: "(?:module|_orig_mod)\.(?![\s\S]{0,200000}?Unexpected key\(s\) in state_dict: "module\.)
    Unexpected key\(s\) in state_dict: "(?:module\.|_orig_mod\.|(?:model_)?state_dict"|epoch"|model")
    unexpected key "module\.[\w.]+" in state_dict
  cause: The weights are there under other names, with a prefix such as module. (from DataParallel) or nested under a key.
  fix: 'Strip or add the prefix, as in {k.removeprefix("module."): v for k, v in state.items()}, or take the inner dict; portbook does both. strict=False would load nothing.'
  cause_zh: 权重都在，只是名字对不上：差一个前缀（例如 DataParallel 加的 module.），或者嵌套在某个键下面。
  fix_zh: '去掉或补上前缀，例如 {k.removeprefix("module."): v for k, v in state.items()}，或者取出内层字典；portbook 会自动处理这两种情况。不要用 strict=False，那样什么也加载不上。'
- code: fused-batchnorm
  example: 'Missing key(s) in state_dict: "stem.bn.weight". Unexpected key(s) in state_dict: "stem.conv.bias"'
  match: |
    Missing key\(s\) in state_dict: "([\w.]*)bn\d?\.weight"[\s\S]{0,200000}?Unexpected key\(s\) in state_dict: "\1conv\d?\.bias"
    Missing key\(s\) in state_dict: "([\w.]*)conv\d?\.bias"[\s\S]{0,200000}?Unexpected key\(s\) in state_dict: "\1bn\d?\.weight"
    key\(s\) in state_dict: "[\w.]*reparam[\w.]*"
  cause: BatchNorm is fused into the convs on one side, and not on the other.
  fix: Bring the model into the checkpoint's form before loading. Call its fuse() or switch to deploy mode first, or else load first and fuse afterwards.
  cause_zh: 模型和权重中，一方已把 BatchNorm 融合进卷积，另一方没有。
  fix_zh: 加载前先让模型与权重的形式一致：权重已融合，就先调用 fuse() 或切换到 deploy 模式；权重未融合，就先加载再融合。
- code: weight-shapes
  example: 'size mismatch for fc.weight: copying a param with shape'
  match: |
    size mismatch for \S+ copying a param (?:with shape|of)[^\n]{0,60}
    While copying the parameter named \S+ whose dimensions in the model are
  cause: The model was built with another class count, width or input size than the checkpoint. If only the last layer is named, it is the class count.
  fix: Build it with the arguments that it was trained with; the checkpoint's shape in the message shows them.
  cause_zh: 构建模型时用的类别数、宽度或输入尺寸与权重不一致。如果只有最后一层报错，就是类别数不对。
  fix_zh: 用训练时的参数构建模型；从报错里 checkpoint 一侧的形状可以看出这些参数。
- code: missing-weights
  example: Missing key(s) in state_dict
  match: |
    Missing key\(s\) in state_dict
    missing keys in state_dict
  cause: The checkpoint lacks layers of this model, so it is of another architecture, or fused.
  fix: Build the architecture that was trained. Do not hide this with strict=False.
  cause_zh: 权重里缺少这个模型的某些层，说明它属于另一种网络结构，或者已经做过层融合。
  fix_zh: 构建与训练时相同的网络结构。不要用 strict=False 掩盖问题。
- code: unused-weights
  example: Unexpected key(s) in state_dict
  match: |
    Unexpected key\(s\) in state_dict
    unexpected key "[\w.]+" in state_dict
  cause: The checkpoint has weights that this model does not use.
  fix: Build the architecture that was trained. Drop those keys only if they belong to a head that serves training alone.
  cause_zh: 权重里有一些参数，在这个模型中找不到对应的层。
  fix_zh: 构建与训练时相同的网络结构。只有确认这些键属于仅供训练的辅助头，才可以删掉它们。
- code: lfs-pointer
  example: invalid load key, 'v'
  match: |
    invalid load key, 'v'
    Unsupported operand 118\b
    version https://git-lfs\.github\.com/spec
  cause: The file is most likely a Git LFS pointer, not the weights.
  fix: Run git lfs pull.
  cause_zh: 这个文件多半只是 Git LFS 的指针，不是权重本身。
  fix_zh: 运行 git lfs pull。
- code: web-page
  example: invalid load key, '<'
  match: |
    invalid load key, '(?:<|\\+x0a|\\+n)'
    Unsupported operand (?:60|10)\b
  cause: The file is a web page that was saved in place of the download.
  fix: Download it again from the link to the raw file.
  cause_zh: 下载下来的是一个网页，不是权重文件。
  fix_zh: 用原始文件的直链重新下载。
- code: torchscript-file
  example: Cannot use ``weights_only=True`` with TorchScript archives
  match: |
    weights_only=True\W* with TorchScript archives
  cause: A TorchScript file was passed to torch.load, which expects a checkpoint.
  fix: Open it with torch.jit.load. Its state_dict() gives the weights.
  cause_zh: 传给 torch.load 的是 TorchScript 文件，而不是普通权重。
  fix_zh: 改用 torch.jit.load 打开；需要权重时再调用它的 state_dict()。
- code: not-torchscript
  example: PytorchStreamReader failed locating file constants.pkl
  notebook: 04_trace
  match: |
    failed locating file (?:constants|bytecode)\.pkl
    file not found: \S*constants\.pkl
  cause: A checkpoint was passed to torch.jit.load or torch::jit::load, which read only TorchScript.
  fix: 'Trace the model, and load the traced file: torch.jit.trace(model.eval(), example).save("traced.pt").'
  cause_zh: 传给 torch.jit.load 或 torch::jit::load 的是普通权重，而它们只能读 TorchScript。
  fix_zh: 先追踪模型，再加载追踪得到的文件：torch.jit.trace(model.eval(), example).save("traced.pt")。
- code: not-torchscript
  example: torch::jit::load … failed finding central directory
  notebook: 04_trace
  match: |
    failed finding central directory
    File footer has wrong record type
    not a ZIP archive
  near: |
    torch(?:::|\.)jit(?:::|\.)load
    import_ir_module
  cause: The file is no whole TorchScript archive. It is either a checkpoint in the old format, from torch.save, or a cut-off copy.
  fix: Write it with torch.jit.trace(model.eval(), example).save("traced.pt"), and compare the sizes after copying. Open a C++ stream with std::ios::binary.
  cause_zh: 这个文件不是完整的 TorchScript：要么是 torch.save 存的旧格式权重，要么在复制时被截断了。
  fix_zh: 用 torch.jit.trace(model.eval(), example).save("traced.pt") 生成，复制后核对文件大小。C++ 中用流读取时要加 std::ios::binary。
- code: cut-off-file
  example: 'PytorchStreamReader failed reading zip archive: failed finding central directory'
  match: |
    failed finding central directory
    PytorchStreamReader failed (?:reading (?:file|zip)|locating file (?:data|version))[^\n]{0,80}
    unexpected EOF(?:, expected \d+ more bytes|\. The file might be corrupted)
    Ran out of input
    pickle data was truncated
    MetadataIncompleteBuffer
    deserializing header: (?:incomplete metadata|InvalidHeaderDeserialization|invalid header length)
    storage has wrong (?:byte )?size
    invalid hash value \(expected
  cause: The file is cut off or damaged, by a broken download, a full disk, or a save that was interrupted.
  fix: Copy or download it again, and compare the sizes. Delete any cached copy first, as under ~/.cache/torch.
  cause_zh: 文件不完整或已损坏，常见原因是下载中断、磁盘写满，或保存到一半被打断。
  fix_zh: 重新复制或下载，并核对文件大小。如果 ~/.cache/torch 等目录里有缓存，先把它删掉。
- code: not-safetensors
  example: 'Error while deserializing header: HeaderTooLarge'
  match: |
    HeaderToo(?:Large|Small)
    deserializing header: header too (?:large|small)
  cause: The file is not in the safetensors format. It is a Git LFS pointer, a web page, or a renamed .pth file.
  fix: If it is tiny, run git lfs pull or download it again. Otherwise open it with torch.load.
  cause_zh: 这个文件不是 safetensors 格式，可能是 Git LFS 指针、网页，或改了后缀的 .pth 文件。
  fix_zh: 文件很小的话，运行 git lfs pull 或重新下载；否则改用 torch.load 打开。
- code: bad-checkpoint
  example: Invalid magic number; corrupt file?
  match: |
    Invalid magic number; corrupt file
    invalid load key, '
    UnpicklingError: (?:could not find MARK|unpickling stack underflow|A load persistent id instruction|invalid load key)
    Unsupported operand (?!149\b)\d+
    UnicodeDecodeError: 'utf-8' codec can't decode byte 0x80 in position (?:0|64)\b
    KeyError: "filename 'storages' not found"
    Expected hasRecord\("version"\) to be true
    file in archive is not in a subdirectory
  cause: The file is not what its reader expects. It is compressed, damaged, or of another format, such as safetensors, ONNX or a plain pickle.
  fix: Run `file` on it. Unpack a .gz or .zip download, but never the .pth inside. Read each format with its own loader, and what torch.save wrote only with torch.load.
  cause_zh: 文件格式与读取方式不符：它可能是压缩包、已经损坏，或者其实是 safetensors、ONNX、普通 pickle 等其他格式。
  fix_zh: 用 `file` 命令看看它是什么。下载的 .gz 或 .zip 要解压，但里面的 .pth 不要再解压。各种格式要用各自的函数读取，torch.save 存的文件只能用 torch.load 读。
- code: numpy-version
  example: No module named 'numpy._core'
  match: |
    No module named '?numpy\._core
  cause: The file holds values that NumPy 2 pickled, and this NumPy is older.
  fix: Where it was written, save only the tensors, with torch.save(model.state_dict(), ...). NumPy 1.26.1 and later can also read it.
  cause_zh: 文件里含有 NumPy 2 序列化的数据，而当前的 NumPy 版本较旧。
  fix_zh: 回到保存它的环境，用 torch.save(model.state_dict(), ...) 只存张量。把 NumPy 升级到 1.26.1 或更高也能读取。
- code: pickled-paths
  example: cannot instantiate 'PosixPath' on your system
  match: |
    cannot instantiate '(?:Posix|Windows)Path'
    No module named 'pathlib\._local'
  cause: The checkpoint holds a pathlib path from another operating system or another Python.
  fix: Name it as the recipe's checkpoint, which reads only the weights. Or save just the state dict where it was trained.
  cause_zh: 权重文件里存了 pathlib 路径对象，它来自另一种操作系统或另一个 Python 版本。
  fix_zh: 把它填到 recipe 的 checkpoint，portbook 只读取权重。也可以回到训练环境，只保存 state dict。
- code: pickle-version
  example: 'unsupported pickle protocol: 5'
  match: |
    unsupported pickle protocol
    UnicodeDecodeError: 'ascii' codec can't decode(?=[^\n]{0,80}ordinal)
    Unsupported operand 149\b
  near: |
    pickle
    serialization\.py
  cause: The file was pickled by another Python, or with a protocol that this reader lacks.
  fix: Save it again where it loads, with torch.save's default protocol. For a file from Python 2, pass encoding="latin1" to torch.load.
  cause_zh: 这个文件是用另一个 Python 版本序列化的，或者用了当前读取方不支持的 pickle 协议。
  fix_zh: 在能打开它的环境里，用 torch.save 的默认协议重新保存。Python 2 存的文件，给 torch.load 加上 encoding="latin1"。
- code: pickled-model
  example: Weights only load failed
  match: |
    Weights only load failed(?![\s\S]{0,1500}?(?:Unsupported operand|WeightsUnpickler error: CUDA))
    Unsupported (?:global: GLOBAL|class [\w.]+\s*$)[^\n]{0,60}
    with files saved in the legacy \.tar format
  cause: The checkpoint holds pickled objects besides tensors, such as a whole model. From PyTorch 2.6 on, torch.load refuses those by default.
  fix: Name it as the recipe's checkpoint; portbook reads the weights without running its code. Pass weights_only=False to torch.load only if you trust the file.
  cause_zh: 权重文件里除了张量，还有整个模型之类的 pickle 对象。从 PyTorch 2.6 起，torch.load 默认拒绝加载它们。
  fix_zh: 把它填到 recipe 的 checkpoint，portbook 不执行其中的代码就能读出权重。只有确信文件来源可靠，才给 torch.load 加 weights_only=False。
- &pickled
  code: pickled-model
  example: No module named 'models'
  match: |
    No module named '?(?:models?|utils|nets?)\b[\w.]*
    Can't get attribute '[\w.]+' on <module
  cause: The checkpoint is a whole pickled model, and its classes are not at hand, or are those of another release.
  fix: Name it as the recipe's checkpoint. portbook reads the weights without those classes. For torch.load, put the training code's own release on sys.path.
  cause_zh: 权重文件里存的是整个模型，但当前环境找不到它的类，或者找到的是另一个版本的代码。
  fix_zh: 把它填到 recipe 的 checkpoint，portbook 不需要这些类就能读出权重。如果要用 torch.load，请把训练时那个版本的代码加入 sys.path。
- <<: *pickled
  example: unpickler.load() … No module named 'trainer'
  match: |
    (?:unpickler\.load\(\)|find_class\([^\n]{0,40})[^:]{0,80}?(?:Error: )?No module named '?(?!numpy\._core|pathlib)[\w.]+
- code: pickled-release
  example: '''Upsample'' object has no attribute ''recompute_scale_factor'''
  match: |
    object has no attribute '(?:recompute_scale_factor|_non_persistent_buffers_set|padding_mode|track_running_stats|_flat_weights\w*|_flat_weight_refs|proj_size|_\w*hooks\w*|approximate|divisor_override|norm_first|_lazy_load_hook)'
    '(?:Detect|Segment|Model|Hardswish|SPPF)' object has no attribute '(?:export|m|inplace|grid|dynamic|onnx_dynamic|act)'
  cause: A whole model was pickled under one release of PyTorch or of its own code, and runs under another, whose layers expect more attributes.
  fix: 'Build the model anew from code, and load only the pickled one''s state_dict(). For YOLOv5, a recipe with model: yolov5 does that.'
  cause_zh: 整个模型是在某个版本的 PyTorch 或模型代码下序列化的，现在换了版本运行，新版本的层需要它没有的属性。
  fix_zh: '用代码重新构建模型，只加载旧模型的 state_dict()。YOLOv5 在 recipe 里写 model: yolov5 即可。'
- code: gpu-checkpoint
  example: Attempting to deserialize object on a CUDA device
  match: |
    Attempting to deserialize object on (?:a |an )?(?:CUDA|MLU|MPS|NPU|XPU) device
    don't know how to restore data location of[^\n]{0,60}
  cause: The checkpoint was saved on a GPU or another accelerator that this machine lacks.
  fix: Load it with map_location="cpu".
  cause_zh: 权重是在 GPU 或其他加速卡上保存的，而这台机器没有那个设备。
  fix_zh: 加载时加上 map_location="cpu"。
- code: dict-as-model
  example: '''collections.OrderedDict'' object has no attribute ''eval'''
  match: |
    '(?:collections\.)?(?:Ordered)?dict' object has no attribute '(?:eval|to|cuda|cpu|float|half|train|training|parameters|named_\w+|modules|state_dict|load_state_dict|forward|fuse|_modules)'
    '(?:collections\.)?OrderedDict' object is not callable
    '_IncompatibleKeys' object (?:has no attribute|is not callable)
  cause: What is used as the model is only its weights, or what load_state_dict returned.
  fix: Build the model from its class, call model.load_state_dict(torch.load(path)) without assigning the result, and use that model.
  cause_zh: 被当作模型使用的其实只是权重字典，或者是 load_state_dict 的返回值。
  fix_zh: 先用模型类构建模型，再调用 model.load_state_dict(torch.load(path))，不要把它的返回值赋给 model。
- code: model-as-dict
  example: Expected state_dict to be dict-like
  match: |
    Expected state_dict to be dict-like
    argument of type '(?!NoneType|int'|float'|bool')\w+' is not iterable
    AttributeError: '(?!NoneType|list'|str'|tuple')\w+' object has no attribute '(?:copy|items|keys)'
    TypeError: '(?!NoneType)\w*(?:Net\w*|Model|Module|Parallel|Sequential)' object is not subscriptable
  near: |
    state_dict
    torch\.load
  cause: The file holds a whole model, and was used as a dict of weights.
  fix: Pass loaded.state_dict() to load_state_dict. If state_dict was saved without its parentheses, call it.
  cause_zh: 文件里存的是整个模型，却被当成了权重字典。
  fix_zh: 把 loaded.state_dict() 传给 load_state_dict。如果保存时漏写了 state_dict 后面的括号，加载后先调用它。
- code: checkpoint-key
  example: 'KeyError: ''state_dict'''
  match: |
    KeyError: '(?:(?:model_)?state_dict|model|model_state|ema|params(?:_ema)?|net)'
    \b(?:checkpoint|ckpt|state|weights|torch\.load\()[^\n]{0,120}\[['"](\w+)['"]\][^\n]{0,200}[\s~^]{1,400}KeyError: '\1'
  cause: The script reads an entry that this checkpoint lacks. Often the file is the state dict itself.
  fix: Print the loaded dict's keys, and take the right one, or the whole dict. As a recipe's checkpoint, the weights are found under any key.
  cause_zh: 脚本按某个键去取内容，但权重文件里没有这个键；这个文件往往本身就是 state dict。
  fix_zh: 打印加载结果的 keys()，改用正确的键，或直接用整个字典。填到 recipe 的 checkpoint 时，portbook 会自己找到权重。
- code: not-copyable
  example: Only Tensors created explicitly by the user (graph leaves) support the deepcopy protocol
  match: |
    \(graph leaves\) support the deepcopy
  cause: The model keeps a computed tensor as an attribute, as weight_norm does, so it cannot be copied for quantizing or export.
  fix: Call torch.nn.utils.remove_weight_norm on those layers after loading, or detach() the stored tensor.
  cause_zh: 模型把计算得到的张量存成了属性（weight_norm 就会这样），所以量化或导出时无法复制模型。
  fix_zh: 加载权重后对这些层调用 torch.nn.utils.remove_weight_norm，或者对保存的张量调用 detach()。
- code: meta-tensor
  example: Cannot copy out of meta tensor; no data!
  match: |
    Cannot copy out of meta tensor
  cause: Some weights were never loaded. They are placeholders on the meta device.
  fix: Load the model without device_map or low_cpu_mem_usage, or call load_state_dict(state, assign=True).
  cause_zh: 有些权重根本没有加载，只是 meta 设备上的占位符。
  fix_zh: 加载模型时不要用 device_map 或 low_cpu_mem_usage，或者调用 load_state_dict(state, assign=True)。
- code: file-not-found
  example: open file failed because of errno 2 on fopen
  match: |
    open file failed(?: because of errno 2\b|, file path)
    The provided filename [^\n]{1,300} does not exist
    NO_SUCHFILE
    Is a directory: '[^\n']{0,300}\.(?:pth?|ckpt)'
    'NoneType' object has no attribute 'seek'
    No such file or directory: '[^\n']{0,300}\.(?:pth?|ckpt|onnx|safetensors|pth\.tar|torchscript|cambricon)'
  cause: There is no model file at that path, or no path was given. A relative path counts from the folder that the program runs in.
  fix: Give the absolute path. On Windows, also keep it to ASCII, and link the libtorch of your own build type, Debug or Release.
  cause_zh: 这个路径下没有模型文件，或者根本没有给出路径。相对路径是从程序的运行目录算起的。
  fix_zh: 改用绝对路径。在 Windows 上，路径里不要有中文，libtorch 的 Debug 或 Release 版本也要与工程一致。
- code: missing-weights
  example: Error(s) in loading state_dict for ResNet
  rank: general
  match: |
    Error\(s\) in loading state_dict(?:\(\))? for \w+
  cause: The checkpoint does not fit the model. The lines after this one say how, and are not in this text.
  fix: Name it as the recipe's checkpoint, and `portbook check` loads all of it or says why not. Do not hide this with strict=False.
  cause_zh: 权重与模型对不上。具体原因写在这一行后面，但这段文本里没有。
  fix_zh: 把它填到 recipe 的 checkpoint，`portbook check` 要么完整加载，要么说明原因。不要用 strict=False 掩盖问题。
- code: missing-weights
  example: Some weights of BertModel were not initialized from the model checkpoint
  rank: warning
  match: |
    were not initialized from the model checkpoint
    _IncompatibleKeys\(missing_keys=\['
    missing keys in source state_dict
  cause: The weights were loaded loosely, and these layers kept random values.
  fix: Unless you are about to train them, build the architecture that was trained, and load strictly.
  cause_zh: 权重是以非严格方式加载的，这些层仍然是随机值。
  fix_zh: 除非接下来要训练这些层，否则请构建与训练时相同的网络结构，并严格加载。
