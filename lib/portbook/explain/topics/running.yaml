title: Devices, types and shapes
title_zh: 设备、类型和形状
notebook: 01_load_model
entries:
- code: baked-device
  example: Traceback of TorchScript … Expected all tensors to be on the same device
  notebook: 04_trace
  match: |
    Expected all tensors to be on the same device
    Input and (?:hidden|parameter) tensors are not at the same device
    Expected object of (?:device type|backend) \w+ but got
    expected (?:device|backend) \S+ (?:and dtype \w+ )?but got (?:device|backend)
    to be on (?:the )?same device
    indices should be either on cpu or on the same device
  near: |
    failed in (?:the TorchScript )?interpreter
    Traceback of TorchScript
    code/__torch__
  cause: A trace keeps the device that it was made on as a constant, for each tensor made in forward, such as a grid, a mask or an LSTM's zero state.
  fix: Run `portbook repair` on the file, or trace on the device that will run it. In C++, also assign each moved input, as in x = x.to(torch::kCUDA).
  cause_zh: 追踪时的设备被写死在了 trace 里：forward 中新建的张量（网格、掩码、LSTM 的初始状态等）都会留在那个设备上。
  fix_zh: 对文件运行 `portbook repair`，或者在实际运行的设备上追踪。C++ 中移动输入后还要赋值回去：x = x.to(torch::kCUDA)。
- code: baked-device
  example: Input and hidden tensors are not at the same device
  notebook: 04_trace
  match: |
    Input and hidden tensors are not at the same device
  cause: The recurrent layer's first state is on another device than its input. A trace freezes the device of that zero state.
  fix: For a traced file, run `portbook repair`. In Python, make the state with x.new_zeros(...).
  cause_zh: 循环层的初始状态与输入不在同一个设备上。追踪会把这个零状态的设备写死。
  fix_zh: 追踪得到的文件请运行 `portbook repair`；Python 代码里请用 x.new_zeros(...) 创建初始状态。
- code: baked-device
  example: 'Tensor device mismatch! Expected: cpu, Got: cuda:0'
  notebook: 04_trace
  match: |
    Tensor device mismatch
  cause: A program from torch.export names the device that it was exported on, and .to(device) does not change those names.
  fix: Run `portbook repair FILE.pt2 -o FIXED.pt2 --device cuda`, or call torch.export.passes.move_to_device_pass on the program.
  cause_zh: torch.export 导出的程序写死了导出时的设备，.to(device) 不会改变它。
  fix_zh: 运行 `portbook repair FILE.pt2 -o FIXED.pt2 --device cuda`，或对程序调用 torch.export.passes.move_to_device_pass。
- code: nvrtc-builtins
  example: 'nvrtc: error: failed to open libnvrtc-builtins.so.11.3'
  notebook: 05_save_offline
  match: |
    (?:nvrtc: error: )?failed to open (?:lib)?nvrtc-builtins[\w.]*
  cause: After a call or two, TorchScript compiles kernels with NVRTC, which loads this library by its plain name. libtorch ships it with a hash in its name.
  fix: In libtorch's lib folder, make a link with the name from the message to libnvrtc-builtins-HASH.so, and put that folder on LD_LIBRARY_PATH.
  cause_zh: TorchScript 在前一两次调用之后会用 NVRTC 编译算子，NVRTC 按原名加载这个库，而 libtorch 自带的文件名里带有哈希值。
  fix_zh: 在 libtorch 的 lib 目录里，用报错中的名字建一个指向 libnvrtc-builtins-HASH.so 的软链接，并把该目录加入 LD_LIBRARY_PATH。
- code: jit-fuser
  example: INTERNAL ASSERT FAILED at "torch/csrc/jit/codegen/cuda/executor_utils.cpp"
  notebook: 04_trace
  match: |
    FAILED at \S*jit/(?:codegen|tensorexpr|fuser)/
    invalid value for --gpu-architecture
    Traceback of TorchScript \(most recent call last\):\s+RuntimeError: The following operation failed
    CUDA NVRTC error
  cause: After a call or two, TorchScript compiles fused kernels of its own, and that failed. Often this torch is older than the GPU.
  fix: Call the model inside `with torch.jit.optimized_execution(False)`, or call torch::jit::setGraphExecutorOptimize(false) in C++. Or upgrade torch.
  cause_zh: TorchScript 在前一两次调用之后会自行编译融合算子，这一步失败了。常见原因是 torch 的版本比 GPU 旧。
  fix_zh: 在 `with torch.jit.optimized_execution(False)` 里调用模型，C++ 中则调用 torch::jit::setGraphExecutorOptimize(false)。或者升级 torch。
- code: mixed-devices
  example: Expected all tensors to be on the same device
  notebook: 02_check_device
  match: |
    Expected all tensors to be on the same device
    Expected object of (?:device type|backend) \w+ but got
    expected (?:device|backend) \S+ (?:and dtype \w+ )?but got (?:device|backend)
    Input type \((?:torch\.|CPU)\w+\) and weight type \((?:torch\.(?:cuda|mlu)\.|CUDA|MLU|MPS)\w+\)
    Input type \((?:torch\.(?:cuda|mlu)\.|CUDA|MLU|MPS)\w+\) and weight type \((?:torch\.|CPU)\w+\)
    Expected object of type torch\.(?:\w+ but found type torch\.cuda|cuda\.\w+ but found type torch\.(?!cuda))
    Input and parameter tensors are not at the same device
    indices should be either on cpu or on the same device
    is on CPU, but expected (?:it|them) to be on GPU
    Input, output and indices must be on the current device
    module must have its parameters and buffers on device
    Unhandled FakeTensor Device Propagation
    Expected tensor to have CPU Backend, but got tensor with CUDA
    to be on (?:the )?same device
    must be on the same device
    Expected (?:a )?'?(?:cuda|cpu)'? device type for \w+ but found
    Tensor for (?:argument #\d )?'\w+' is on \S+ (?:Tensor for|but expected)
    arguments are located on different GPUs
    to have the same device as tensor
  cause: A tensor stayed on the CPU. It may be a plain attribute, made in forward, frozen into a trace, or an input whose .to() was discarded.
  fix: Move both the model and the input. Run `portbook check` on the traced file, or on the recipe with `-p target cuda`, to get the line. In C++, write x = x.to(torch::kCUDA).
  cause_zh: 有张量留在了 CPU 上。它可能是普通属性、在 forward 里新建的、被写死在 trace 里的，也可能是 .to() 的结果没有赋值回去的输入。
  fix_zh: 模型和输入都要移到设备上。对追踪文件或 recipe（加 `-p target cuda`）运行 `portbook check` 可以定位到具体的行。C++ 中要写 x = x.to(torch::kCUDA)。
- code: index-type
  example: 'Expected tensor for argument #1 ''indices'' to have one of the following scalar types: Long, Int'
  match: |
    'indices' to have (?:one of the following )?scalar types?
    Expected dtype int32 or int64 for index
    tensors used as indices must be long
    Expected dtype int64 for index
    result type Float can't be cast to the desired output type
  cause: An operation that needs integers, such as an index or a token id, got another type, or a float result was written into an integer tensor.
  fix: Convert that tensor with .long() (torch::kLong in C++), and give an exporter integer ids as its example.
  cause_zh: 需要整数的地方（如下标、token id）得到了别的类型，或者把浮点结果写进了整数张量。
  fix_zh: 用 .long()（C++ 中为 torch::kLong）转换这个张量；导出时的示例输入也要用整数 id。
- code: half-on-cpu
  example: '"slow_conv2d_cpu" not implemented for ''Half'''
  match: |
    not implemented for '(?:Half|BFloat16)'
    not supported on CPU\w* for Half
  cause: The model or its input is in half precision, which this operator lacks on this device, usually the CPU.
  fix: Call .float() on the model and the input. Checkpoints such as YOLOv5's are stored in half.
  cause_zh: 模型或输入是半精度，而这个算子在当前设备（通常是 CPU）上不支持半精度。
  fix_zh: 对模型和输入都调用 .float()。YOLOv5 等模型的权重本来就是按半精度保存的。
- code: mixed-types
  example: Input type (torch.cuda.HalfTensor) and weight type (torch.cuda.FloatTensor) should be the same
  match: |
    Input type \([^()]{1,40}\) and (?:weight|bias) type \([^()]{1,40}\) should be the same
    expected scalar type \w+ but found [\w:]+
    Expected object of scalar type \w+ but got scalar type \w+
    Expected object of type torch\.[\w.]+ but found type
    (?:must|to) have the same dtype
    expected (?:dtype|type) [\w.]+ but got (?:dtype )?[\w.]+
    not implemented for 'Byte'
  cause: The input and the weights have different types, such as half and float, double from NumPy, or bytes from a photo.
  fix: Convert the input to the weights' type, usually with .float(), or .to(torch::kFloat) in C++. manifest.json lists a bundle's types.
  cause_zh: 输入和权重的类型不一致，例如一个是 half 一个是 float，或者输入是 NumPy 的 double、图片的 uint8。
  fix_zh: 把输入转成权重的类型，通常是 .float()，C++ 中为 .to(torch::kFloat)。portbook 生成的 manifest.json 里列有输入类型。
- code: gpu-only-operator
  example: Not implemented on the CPU
  notebook: 02_check_device
  match: |
    Not implemented on the CPU
    Not compiled with (?:GPU|CUDA) support
    implementation for device \S+ not found
    must be a CUDA tensor
    Could not run '(?!aten::|quantized::)[\w:.]+' with arguments from the 'CPU' backend
  cause: The model calls a compiled extension, such as a deformable conv or attention, that was not built for this device. No port can take an extension along.
  fix: Switch to the plain PyTorch version of that operator, which most repositories have, or to its equal in torchvision.ops.
  cause_zh: 模型调用了编译好的扩展（如可变形卷积或可变形注意力），而它没有针对当前设备编译。扩展也无法随模型一起移植。
  fix_zh: 换成这个算子的纯 PyTorch 实现（大多数仓库都带），或者 torchvision.ops 里的等价算子。
- code: host-read
  example: can't convert cuda:0 device type tensor to numpy
  notebook: 02_check_device
  match: |
    can't convert (?:cuda|mlu|mps)\S* (?:device type )?tensor to numpy
  cause: NumPy was given a tensor that is on the device.
  fix: Inside forward, stay in tensors. Outside it, call .cpu() first.
  cause_zh: 把还在设备上的张量交给了 NumPy。
  fix_zh: forward 里面请一直用张量运算；forward 之外先调用 .cpu()。
- code: needs-no-grad
  example: Can't call numpy() on Tensor that requires grad
  match: |
    Can't call numpy\(\) on (?:Tensor|Variable) that requires grad
    a leaf Variable that requires grad (?:is being|has been) used in an in-place operation
  cause: Gradients are on, so a tensor that depends on the weights may not be handed to NumPy or changed in place.
  fix: Run that code under torch.no_grad().
  cause_zh: 梯度处于开启状态，依赖权重的张量不能交给 NumPy，也不能原地修改。
  fix_zh: 把这段代码放在 torch.no_grad() 下运行。
- code: forward-gradient
  example: element 0 of tensors does not require grad and does not have a grad_fn
  match: |
    does not require grad and does not have a grad_fn
    Inference tensors cannot be saved for backward
    cudnn RNN backward can only be called in training mode
  cause: The code takes a gradient where none can be taken, under no_grad or inference_mode, or through cuDNN's RNN in eval mode. A ported model has no backward pass.
  fix: Keep the gradient out of the part that you port, or write the derivative as plain operations. In Python, run that part under torch.enable_grad(), with cuDNN off for an RNN.
  cause_zh: 代码在无法求梯度的地方求了梯度：处于 no_grad 或 inference_mode 下，或者经过了 eval 模式的 cuDNN RNN。移植后的模型没有反向传播。
  fix_zh: 把求梯度的部分留在移植范围之外，或者用普通运算写出导数。在 Python 里，请把这部分放在 torch.enable_grad() 下运行，RNN 还要关闭 cuDNN。
- code: training-mode
  example: Expected more than 1 value per channel when training
  match: |
    Expected more than 1 (?:value per channel|spatial element) when training
    targets should (?:not be none when in training mode|be passed)
  cause: The model is still in training mode.
  fix: Call model.eval() before running, tracing or exporting it.
  cause_zh: 模型还处在训练模式。
  fix_zh: 运行、追踪或导出之前先调用 model.eval()。
- code: no-cuda
  example: Torch not compiled with CUDA enabled
  notebook: 02_check_device
  match: |
    Torch not compiled with CUDA enabled
    Found no NVIDIA driver
    No CUDA GPUs are available
    no CUDA-capable device is detected
    CUDA driver version is insufficient
    driver on your system is too old
    no kernel image is available
    invalid device ordinal
    is not compatible with the current PyTorch installation
    CUDA-capable device\(s\) is/are busy or unavailable
  cause: This torch, its driver and the GPU do not fit together, or there is no such GPU.
  fix: Compare nvidia-smi with torch.version.cuda and torch.cuda.get_arch_list(), and install a build for that GPU. Remove any hard-coded .cuda() to run without one.
  cause_zh: 当前的 torch、驱动和 GPU 互不匹配，或者根本没有这块 GPU。
  fix_zh: 把 nvidia-smi 的输出与 torch.version.cuda、torch.cuda.get_arch_list() 对照，安装适合这块 GPU 的版本。想不用 GPU 运行，就去掉写死的 .cuda()。
- code: gpu-memory
  example: CUDA out of memory
  notebook: 05_save_offline
  match: |
    CUDA (?:error: |failure 2: |runtime error \(2\) : )?out of memory
    (?:CUBLAS|CUDNN)_STATUS_ALLOC_FAILED
  cause: The GPU ran out of memory.
  fix: Turn gradients off (torch::NoGradGuard in C++), and use a smaller batch.
  cause_zh: 显存不足。
  fix_zh: 关闭梯度（C++ 中用 torch::NoGradGuard），并减小 batch。
- code: host-memory
  example: 'DefaultCPUAllocator: can''t allocate memory'
  match: |
    DefaultCPUAllocator: (?:can't allocate|not enough) memory
  cause: The host ran out of memory.
  fix: Turn gradients off, and use a smaller batch or input. If the size asked for is absurd, check the input's shape.
  cause_zh: 主机内存不足。
  fix_zh: 关闭梯度，并减小 batch 或输入尺寸。如果申请的大小离谱，请检查输入形状。
- code: index-out-of-range
  example: index out of range in self
  match: |
    srcIndex < srcSelectDimSize
    device-side assert triggered
    index out of range(?: in self|: Tried to access)
    indices element out of data bounds
  cause: An index, often a token id or a position, is larger than its table. A GPU reports that late, on another line.
  fix: Run the same input on the CPU, which names the right line. Use the model's own tokenizer, and cut texts to its longest length.
  cause_zh: 某个下标（多半是 token id 或位置）超出了表的大小。GPU 会延后报错，报错的行并不准。
  fix_zh: 用同样的输入在 CPU 上运行，就能看到真正出错的行。请使用模型配套的分词器，并把文本截断到模型的最大长度。
- code: cuda-libraries
  example: 'cuDNN error: CUDNN_STATUS_NOT_INITIALIZED'
  notebook: 02_check_device
  rank: general
  match: |
    (?:CUDNN|CUBLAS)_STATUS_(?!SUCCESS)\w+
    Unable to find a valid cuDNN algorithm
    unable to find an engine to execute this computation
    cuDNN version (?:incompatibility|mismatch)
    nvrtc: error[^\n]{0,80}
    PTX JIT compilation failed
    CUDA error: (?:unknown error|unspecified launch failure|invalid device function|initialization error|the provided PTX)
    CUDA error: an illegal instruction
    CUDA error: an illegal memory access
  cause: A CUDA library failed without saying why. The usual reasons are a full GPU, a second CUDA or cuDNN on the library path, a build too old for the GPU, or an earlier bad index.
  fix: Run the same input on the CPU first. If that works, look at nvidia-smi, unset LD_LIBRARY_PATH, and use a build of torch that supports the GPU.
  cause_zh: CUDA 库报错但没有说明原因。常见原因有：显存已满、库路径里混入了另一套 CUDA 或 cuDNN、torch 太旧不支持这块 GPU，或者之前有下标越界。
  fix_zh: 先用同样的输入在 CPU 上运行。如果正常，再查看 nvidia-smi，清除 LD_LIBRARY_PATH，并换用支持这块 GPU 的 torch。
- code: channel-layout
  example: expected input[1, 224, 224, 3] to have 3 channels, but got 224 channels instead
  match: |
    expected input\s?\[[^\]]{0,80}\] to have \d+ channels
    Input channels C is not equal to kernel channels
  cause: A conv got another number of channels than it has weights for. At the first layer, the image is NHWC, grey or RGBA; further in, the model was built with other widths.
  fix: Give it NCHW, with permute(0, 3, 1, 2), and convert the image to the model's channels.
  cause_zh: 卷积收到的通道数与权重不符。出在第一层，说明图像是 NHWC 排布、灰度图或 RGBA；出在后面的层，说明模型各层的宽度对不上。
  fix_zh: 用 permute(0, 3, 1, 2) 转成 NCHW，并把图像转换成模型要求的通道数。
- code: input-rank
  example: Expected 4-dimensional input for 4-dimensional weight
  match: |
    Expected \d-dimensional input for \d-dimensional weight
    expected \dD (?:or \dD )?input \(got \dD input\)
    Expected \dD \(unbatched\) or \dD \(batched\) input
    Invalid rank for input[^\n]{0,80}
    number of dims don't match in permute
    number of dimensions in the tensor input does not match the length of the desired ordering
    Dimension out of range \(expected to be in range
    slice\(\) cannot be applied to a 0-dim
    weight should have at least three dimensions
  cause: The input has too few axes or too many. Usually the batch axis is missing.
  fix: Add it with x.unsqueeze(0), or x[None] in NumPy. An image model takes N x C x H x W.
  cause_zh: 输入的维数不对，通常是少了 batch 维。
  fix_zh: 用 x.unsqueeze(0)（NumPy 中用 x[None]）补上。图像模型的输入是 N x C x H x W。
- code: wrong-shape
  example: The size of tensor a (80) must match the size of tensor b (56)
  notebook: 04_trace
  match: |
    shape '\[[^\]]{0,80}\]' is invalid for input of size
    The (?:expanded )?size of (?:tensor a|the tensor) \(\d+\) must match
    Sizes of tensors must match except in dimension
    shapes cannot be multiplied
    size mismatch, m1:
    mat1 dim 1 must match mat2 dim 0
    Kernel size can't be greater than actual input size
    Output size is too small
    Expected hidden(?:\[\d\])? size \(
    output with shape \[[^\]]{0,80}\] doesn't match the broadcast shape
    Given normalized_shape=
    input\.size\(-1\) must be equal to input_size
    running_mean should contain \d+ elements not
    Input (?:image )?(?:height|width|size) \([\d*]+\) doesn't match model
  cause: The input has another shape than the model expects, or than a trace or a cached grid was frozen to.
  fix: Use the size that it was trained or traced with, a multiple of its largest stride, in NCHW. Give portbook samples of every shape that you use.
  cause_zh: 输入的形状与模型的要求不符，或者与 trace、缓存的网格里固定下来的形状不符。
  fix_zh: 使用训练或追踪时的尺寸，边长取最大步长的整数倍，排布为 NCHW。实际会用到的每种形状，都要给 portbook 提供样本。
- code: not-contiguous
  example: view size is not compatible with input tensor's size and stride
  match: |
    view size is not compatible with input tensor's size
    (?:stride in|strides of) (?:the|a) given numpy array (?:is|are) negative
  cause: The values are not laid out in order, after a permute or a reversing slice such as [..., ::-1].
  fix: Use reshape in place of view, and copy() a NumPy array before torch.from_numpy.
  cause_zh: 经过 permute 或 [..., ::-1] 这类反向切片后，数据在内存里不再连续。
  fix_zh: 把 view 换成 reshape；NumPy 数组先 copy() 再传给 torch.from_numpy。
- code: forward-arguments
  example: forward() is missing value for argument 'mask'
  notebook: 04_trace
  match: |
    forward\(\) is missing value for argument
    forward\(\) missing \d+ required positional argument
    forward\(\) takes (?:from \d+ to )?\d+ positional arguments? but \d+
    forward\(\) expected at most \d+ argument
    forward\(\) got an unexpected keyword argument '\w+'
    Expected at most \d+ argument\(s\) for operator 'forward'
    forward\(\) Expected a value of type[^\n]{0,100}
    Expected (?:a )?value of type [^\n]{1,60} for argument '[\w.]+' in position \d
  cause: forward was given other inputs than it declares, in number or in kind.
  fix: Pass one value for each argument, in order, as a tuple; in C++, push one IValue for each, of the declared type. In a recipe, forward_args sets the constant ones.
  cause_zh: 传给 forward 的输入与它的声明不符，个数或类型不对。
  fix_zh: 按顺序给每个参数传一个值，并放在一个 tuple 里；C++ 中每个参数对应一个 IValue，类型要与声明一致。recipe 里可以用 forward_args 设置常量参数。
- code: forward-arguments
  example: 'new(): invalid data type ''str'''
  notebook: 04_trace
  match: |
    new\(\): invalid data type 'str'
  cause: A string was used where torch wants numbers. Usually forward expects a dict, as in batch["img"], and got a tensor.
  fix: Wrap the model in a module that takes the tensor and builds that dict.
  cause_zh: 在需要数字的地方用了字符串。通常是 forward 期望一个字典（如 batch["img"]），却收到了张量。
  fix_zh: 给模型包一层 Module，由它接收张量并组装成那个字典。
- code: not-a-tensor
  example: 'conv2d(): argument ''input'' (position 1) must be Tensor, not tuple'
  rank: general
  match: |
    argument '\w+' \(position \d\) must be Tensor, not [\w.]+
    conv\dd\(\) received an invalid combination of arguments - got \((?:numpy|list|tuple|Image|dict)
    '(?:tuple|list)' object has no attribute '(?:shape|size|cpu|detach|dim|to)'
  cause: A tuple, a list, an array or an image is used where a tensor is needed. Many models return several outputs.
  fix: Pick the tensor out, as in outputs[0], or convert with torch.from_numpy.
  cause_zh: 需要张量的地方传入了 tuple、list、数组或图片。很多模型会返回多个输出。
  fix_zh: 取出其中的张量，例如 outputs[0]，或者用 torch.from_numpy 转换。
- code: unreadable-image
  example: (-215:Assertion failed) !ssize.empty() in function 'resize'
  match: |
    Assertion failed\W{1,3}!(?:ssize|_?src|_?image)\.empty\(\)
    can't open/read file: check file path
    cannot identify image file
  cause: A photo could not be read. cv2.imread gives an empty image, and raises nothing.
  fix: Check its path, from the folder that the program runs in. On Windows, imread cannot open a path with Chinese in it; use cv2.imdecode(np.fromfile(path, np.uint8), 1).
  cause_zh: 图片没有读进来。cv2.imread 读取失败时只返回空图像，不会报错。
  fix_zh: 从程序的运行目录出发检查图片路径。Windows 上 imread 打不开含中文的路径，请改用 cv2.imdecode(np.fromfile(path, np.uint8), 1)。
- code: torch-bug
  example: INTERNAL ASSERT FAILED at "alias_analysis.cpp":608, please report a bug to PyTorch
  notebook: 04_trace
  rank: general
  match: |
    ASSERT FAILED at [^\n]{0,300}please report a bug to PyTorch
  cause: A check inside PyTorch failed. That is a bug of this version, or a file or library of another version met it.
  fix: Use one current version of torch for tracing, saving and loading. If it remains, rewrite the line of the model that the traceback shows, first any assignment into a slice.
  cause_zh: PyTorch 内部的断言失败了：这是当前版本的缺陷，或者混用了另一个版本的文件或库。
  fix_zh: 追踪、保存和加载都使用同一个较新版本的 torch。仍然报错，就改写调用栈里指向的那一行模型代码，优先去掉对切片的赋值。
