title: Building and linking against libtorch
title_zh: 编译和链接 libtorch
notebook: 05_save_offline
entries:
- code: no-cuda
  example: PyTorch is not linked with support for cuda devices
  match: |
    not linked with support for cuda devices
    Could not run 'aten::[\w.]+' with arguments from the 'CUDA(?:TensorId)?' backend
    Cannot initialize CUDA without ATen_cuda
  cause: This torch is a CPU build, or the program was not linked with libtorch_cuda, or the linker dropped it as unused.
  fix: Link a CUDA build of libtorch with -Wl,--no-as-needed -ltorch_cuda, as offline/cpp does; with MSVC, add /INCLUDE:?warp_size@cuda@at@@YAHXZ. With no GPU, load the file onto the CPU.
  cause_zh: 当前的 torch 是 CPU 版，或者程序没有链接 libtorch_cuda，也可能链接器认为它没被用到而把它丢掉了。
  fix_zh: 像 offline/cpp 那样，用 -Wl,--no-as-needed -ltorch_cuda 链接 CUDA 版 libtorch；MSVC 则加上 /INCLUDE:?warp_size@cuda@at@@YAHXZ。没有 GPU 时，请把文件加载到 CPU 上。
- code: cpp-abi
  example: undefined reference to `cv::imread(std::string const&, int)'
  match: |
    undefined (?:reference to|symbol:?) \W?(?!c10::|at::|torch::|caffe2::)[\w:~]+\([^\n]{0,200}?std::(?:string|basic_string)\b[^\n]{0,40}
    对\W?(?!c10::|at::|torch::)[\w:~]+\([^\n]{0,200}?std::string[^\n]{0,80}未定义的引用
  cause: The program is compiled with the old C++ string ABI (_GLIBCXX_USE_CXX11_ABI=0), which a pre-cxx11 libtorch switches on. OpenCV and the system's other libraries have the new one.
  fix: Use a cxx11-abi build of libtorch (from 2.7 on, all are), and configure in an empty build folder. Or rebuild that library with -D_GLIBCXX_USE_CXX11_ABI=0.
  cause_zh: 程序是按旧的 C++ 字符串 ABI（_GLIBCXX_USE_CXX11_ABI=0）编译的，pre-cxx11 版 libtorch 会打开这个设置；而 OpenCV 等系统库用的是新 ABI。
  fix_zh: 换用 cxx11-abi 版的 libtorch（2.7 起都是），并清空 build 目录重新配置。或者加上 -D_GLIBCXX_USE_CXX11_ABI=0 重新编译那个库。
- code: extension-version
  example: '_C.so: undefined symbol: _ZN3c105ErrorC1ENS_14SourceLocationESs'
  match: |
    \.so[\d.]*: undefined symbol: _ZN\w{0,3}?(?:3c10|2at|5torch|6caffe2)\w*
    Symbol not found: __ZN\w{0,3}?(?:3c10|2at|5torch)\w*
  cause: That library was compiled against another version or C++ ABI of torch than the one now loaded.
  fix: Rebuild or reinstall it for this torch, import torch before it, and keep any other libtorch off LD_LIBRARY_PATH.
  cause_zh: 编译这个库时所用的 torch，与现在加载的 torch 版本或 C++ ABI 不同。
  fix_zh: 针对当前的 torch 重新编译或安装它，先 import torch 再导入它，并确保 LD_LIBRARY_PATH 里没有别的 libtorch。
- code: cpp-abi
  example: undefined reference to `c10::Device::Device(std::string const&)'
  match: |
    undefined (?:reference to|symbol:?) (?:symbol )?\W?(?:(?:vtable|typeinfo) for )?(?:c10::|at::|torch::|caffe2::|_ZN\w{0,3}?(?:3c10|2at|5torch))[^\n]{0,80}
    对\W?(?:c10|at|torch)::[^\n]{0,400}未定义的引用
    LNK20(?:01|19)[^\n]{0,300}(?:c10|at|torch)::
    Undefined symbols for architecture \w+:\s+"(?:c10|at|torch)::
  cause: A library of libtorch is not linked, or the program is compiled for another C++ ABI or version than that libtorch. If only functions with strings are missing, it is the ABI.
  fix: Link torch_cpu and c10 after your objects, as offline/cpp/CMakeLists.txt does. Set -D_GLIBCXX_USE_CXX11_ABI to 1 if torch.compiled_with_cxx11_abi() is true, and else to 0.
  cause_zh: libtorch 的某个库没有链接上，或者程序与这份 libtorch 的 C++ ABI、版本不一致。如果缺的都是带字符串参数的函数，就是 ABI 的问题。
  fix_zh: 像 offline/cpp/CMakeLists.txt 那样，把 torch_cpu 和 c10 放在目标文件之后链接。torch.compiled_with_cxx11_abi() 为 True 时把 -D_GLIBCXX_USE_CXX11_ABI 设为 1，否则设为 0。
- code: cmake-target
  example: Target "demo" links to target "Python3::Python" but the target was not found
  rank: general
  match: |
    links to(?: target|:) "?\w+::\w+"? but the target was not found
  cause: A package that is linked, such as TorchVision, depends on another that CMake was never told to find.
  fix: Call find_package for the name before the ::, above your target. For Python3::Python, that is find_package(Python3 COMPONENTS Development).
  cause_zh: 所链接的某个包（如 TorchVision）还依赖另一个包，但 CMake 里没有查找它。
  fix_zh: '在你的 target 之前，对 :: 前面的名字调用 find_package。例如 Python3::Python 要写 find_package(Python3 COMPONENTS Development)。'
- code: opencv-link
  example: undefined reference to `cv::Mat::Mat()'
  rank: general
  match: |
    undefined reference to \W?cv::[^\n]{0,80}
    对\W?cv::[^\n]{0,200}未定义的引用
    opencv2/[\w/]+\.hpp: No such
    By not providing "FindOpenCV\.cmake"
    LNK20(?:01|19)[^\n]{0,300}cv::
  cause: OpenCV is not linked, or its headers and its libraries are of different versions.
  fix: Add find_package(OpenCV REQUIRED), and ${OpenCV_LIBS} to target_link_libraries.
  cause_zh: 没有链接 OpenCV，或者它的头文件与库不是同一个版本。
  fix_zh: 加上 find_package(OpenCV REQUIRED)，并把 ${OpenCV_LIBS} 加入 target_link_libraries。
- code: cpp-abi
  example: C++17 or later compatible compiler is required to use PyTorch
  match: |
    C\+\+\d+ or later compatible compiler is required
    You need C\+\+\d+ to compile PyTorch
    trying to build PyTorch with a too old version of GCC
    include/(?:c10|ATen|torch)/[^\n]{1,200}error: '\w+' (?:is not a member of 'std'|in namespace 'std' does not name)
  cause: The program is compiled to an older C++ standard than this libtorch's headers need.
  fix: Set CMAKE_CXX_STANDARD to 17, or to 20 for the latest, as offline/cpp/CMakeLists.txt does. Remove any other -std flag, and use a compiler that has that standard.
  cause_zh: 编译所用的 C++ 标准低于这份 libtorch 头文件的要求。
  fix_zh: 把 CMAKE_CXX_STANDARD 设为 17，最新版本则像 offline/cpp/CMakeLists.txt 那样设为 20。去掉其他 -std 选项，并确认编译器支持该标准。
- code: libtorch-not-found
  example: Could not find a package configuration file provided by "Torch"
  match: |
    By not providing "Find(?:Torch|Caffe2)\.cmake"
    package configuration file provided by "(?:Torch|Caffe2)"
    (?:torch|c10|ATen)/[\w/]+\.h'?: No such file
    (?:torch|c10|ATen)/[\w/]+\.h' file not found
    (?:torch|c10|ATen)/[\w/]+\.h\W{1,3}没有那个文件
    无法打开(?:包括|源)\s?文件\W{0,4}torch/
    cannot find -l(?:torch|c10)\w*
    Could not find TORCH_LIBRARY
    No rule to make target [^\n]{0,300}lib(?:torch|c10|caffe2)\w*\.so
    没有规则可制作目标[^\n]{0,300}lib(?:torch|c10|caffe2)\w*\.so
    cannot open (?:input )?file '(?:torch|c10)\w*\.lib
    The imported target "(?:torch|c10|caffe2)\w*" references the file
    No libtorch found\. Name its folder
  cause: The build does not know where libtorch is.
  fix: Pass -DCMAKE_PREFIX_PATH with libtorch's absolute path, or -DTORCH_ROOT for offline/cpp. By hand, add both include and include/torch/csrc/api/include, and lib.
  cause_zh: 构建系统不知道 libtorch 在哪里。
  fix_zh: 用 -DCMAKE_PREFIX_PATH 传入 libtorch 的绝对路径，offline/cpp 则用 -DTORCH_ROOT。手动配置时，要同时加入 include、include/torch/csrc/api/include 和 lib。
- code: cuda-toolkit
  example: Your installed Caffe2 version uses CUDA but I cannot find the CUDA libraries
  match: |
    Caffe2 version uses (?:CUDA|cuDNN) but I cannot find
    No CMAKE_CUDA_COMPILER could be found
    FindCUDA says CUDA version is
    Failed to find nvToolsExt
    CUDA::nvToolsExt\s+but the target was not found
    CMAKE_CUDA_ARCHITECTURES must be (?:non-empty|valid)
    Failed to detect a default CUDA architecture
    No CUDA toolset found
    Unknown CUDA Architecture Name
    cannot find -l(?:cu(?:da|dnn|blas|fft|rand|libos)|nv)\w*
    No rule to make target '/usr/local/cuda[^\n]{0,80}
    Found two conflicting CUDA (?:installs|versions)
    CUDA_TOOLKIT_ROOT_DIR not found or specified
    PyTorch requires CUDA \S+ or above
    unsupported GNU version
  cause: find_package(Torch) with a CUDA build of libtorch needs a matching CUDA toolkit, and finds none, or another.
  fix: Install the toolkit of libtorch's CUDA version and pass -DCMAKE_CUDA_COMPILER=/usr/local/cuda/bin/nvcc, in an empty build folder. offline/cpp/CMakeLists.txt needs no toolkit.
  cause_zh: 对 CUDA 版 libtorch 使用 find_package(Torch) 时需要配套的 CUDA Toolkit，但没有找到，或者找到的版本不对。
  fix_zh: 安装与 libtorch 的 CUDA 版本一致的 Toolkit，清空 build 目录，再传入 -DCMAKE_CUDA_COMPILER=/usr/local/cuda/bin/nvcc。offline/cpp/CMakeLists.txt 不需要 Toolkit。
- code: library-path
  example: 'error while loading shared libraries: libtorch_cpu.so: cannot open shared object file'
  match: |
    lib(?:torch|c10|caffe2|onnxruntime|opencv|cud|cublas|cufft|cupti|cusparse|nccl|nv|mkl|gomp|iomp|omp|shm|openblas|mpi|GL(?=\.))[\w.+-]*: cannot open shared object
    Library not loaded: @rpath/lib(?:torch|c10|omp|iomp|mkl)\w*
    (?:c10|torch\w*)\.dll (?:was not found|is missing)
    找不到\s?(?:c10|torch\w*)\.dll
    Error loading "[^\n"]{1,300}\.dll" or one of its dependencies
    DLL load failed while importing (?:_C|onnx\w*)
  cause: The program was built, but at start the loader cannot find that library, or one that it needs.
  fix: Add its folder to LD_LIBRARY_PATH, or link with -Wl,-rpath; ldd lists what is missing. On Windows, copy libtorch's DLLs beside the program, and install the Visual C++ runtime.
  cause_zh: 程序已经编译好，但启动时找不到这个动态库，或者找不到它依赖的库。
  fix_zh: 把库所在目录加入 LD_LIBRARY_PATH，或链接时加 -Wl,-rpath；用 ldd 可以看到缺哪些。Windows 上请把 libtorch 的 DLL 复制到程序旁边，并安装 Visual C++ 运行库。
- code: system-too-old
  example: version `GLIBCXX_3.4.29' not found
  match: |
    version \W?(?:GLIBCXX|GLIBC|CXXABI)_[\d.]+' not found
    undefined reference to [^\n]{1,200}@+(?:GLIBCXX|GLIBC|CXXABI)_[\d.]+
  cause: The program or a library was built on a newer system than the C or C++ runtime that is used here.
  fix: For GLIBCXX or CXXABI, put a newer libstdc++ first on the library path. For GLIBC, build on the target, or with its own toolchain.
  cause_zh: 程序或库是在较新的系统上编译的，而这里的 C 或 C++ 运行库太旧。
  fix_zh: 缺 GLIBCXX 或 CXXABI，就把较新的 libstdc++ 放到库路径最前面；缺 GLIBC，就在目标机器上编译，或使用它配套的工具链。
- code: wrong-architecture
  example: 'error adding symbols: file in wrong format'
  match: |
    file in wrong format
    Relocations in generic ELF
    cannot execute binary file
    skipping incompatible \S*lib(?:torch|c10|cnrt)
  cause: The program and a library, or the program and the machine, are for different processors, such as x86-64 and Arm.
  fix: Run `file` on each. For an Arm board, use the aarch64 compiler and the aarch64 libraries.
  cause_zh: 程序与库，或者程序与机器，属于不同的处理器架构，例如 x86-64 和 Arm。
  fix_zh: 用 `file` 命令逐个查看。Arm 板卡要用 aarch64 的编译器和 aarch64 的库。
- code: wrong-architecture
  example: Illegal instruction (core dumped)
  rank: general
  match: |
    (?<!an\s)Illegal instruction
    非法指令
  cause: The program or a library uses instructions, such as AVX2, that this processor lacks.
  fix: Use a build for this processor, and compile without -march=native. On a Jetson, also set OPENBLAS_CORETYPE=ARMV8.
  cause_zh: 程序或某个库用到了这颗处理器不支持的指令，例如 AVX2。
  fix_zh: 换用适合这颗处理器的版本，编译时不要加 -march=native。Jetson 上还要设置 OPENBLAS_CORETYPE=ARMV8。
- code: windows-build
  example: 'error C2872: ''std'': ambiguous symbol'
  match: |
    C2872\W{1,6}std\W
    'std': ambiguous symbol
    "std"\W{1,3}不明确的符号
  cause: An older libtorch's headers clash with MSVC's conformance mode.
  fix: Set C/C++, Language, Conformance mode to No.
  cause_zh: 旧版 libtorch 的头文件与 MSVC 的符合模式冲突。
  fix_zh: 在“C/C++ → 语言”里把“符合模式”设为“否”。
- code: windows-build
  example: open file failed because of errno 22 on fopen
  match: |
    open file failed because of errno (?:22|42)\b
    mismatch detected for '(?:_ITERATOR_DEBUG_LEVEL|RuntimeLibrary)'
  cause: Most likely a Debug program is linked with a Release libtorch, or the reverse, which garbles each string that is passed to it.
  fix: Use the libtorch of your own build type, and keep the model's path to ASCII.
  cause_zh: 多半是 Debug 程序链接了 Release 版 libtorch（或者相反），传过去的字符串都会变成乱码。
  fix_zh: 使用与工程构建类型一致的 libtorch，模型路径里不要有中文。
- code: libtorch-api
  example: conversion from 'torch::jit::Module' to non-scalar type 'std::shared_ptr<torch::jit::Module>'
  match: |
    Module'[^\n]{0,80} to (?:non-scalar type )?'std::shared_ptr<torch::jit
    base operand of '->' has non-pointer type 'torch::jit
    no match for 'operator[!=]=' \(operand types are 'torch::jit
  cause: The code is for libtorch 1.1 or older, where torch::jit::load returned a pointer.
  fix: Write torch::jit::Module module = torch::jit::load(path), and module.forward(inputs) with a dot. Drop the comparison with nullptr.
  cause_zh: 这段代码是为 libtorch 1.1 及更早版本写的，那时 torch::jit::load 返回的是指针。
  fix_zh: 改成 torch::jit::Module module = torch::jit::load(path)，用 module.forward(inputs) 调用，并去掉与 nullptr 的比较。
- code: name-clash
  example: qobjectdefs.h … in expansion of macro 'slots'
  match: |
    in expansion of macro 'slots'
    \bslots\(\) const
    reference to '(?:IValue|Tensor|Scalar|Device|at|nullopt)' is ambiguous
  cause: A name in libtorch's headers clashes with another library's, such as Qt's macro slots.
  fix: 'Include torch first, or put #undef slots before it and #define slots Q_SLOTS after. Do not write using namespace for torch, at or cv.'
  cause_zh: libtorch 头文件里的名字与其他库冲突，例如 Qt 的 slots 宏。
  fix_zh: '最先包含 torch 的头文件，或者在它前面写 #undef slots、后面写 #define slots Q_SLOTS。不要对 torch、at、cv 使用 using namespace。'
- code: openmp-twice
  example: 'OMP: Error #15: Initializing libiomp5md.dll'
  match: |
    OMP: Error #15
  cause: Two copies of the OpenMP runtime are loaded, one with torch and one with another package.
  fix: Install torch, NumPy and OpenCV from one source, all with pip or all with conda, in a fresh environment.
  cause_zh: 加载了两份 OpenMP 运行库，一份来自 torch，一份来自别的包。
  fix_zh: 新建环境，torch、NumPy 和 OpenCV 全部用 pip 或全部用 conda 安装。
- code: libtorch-version
  example: 'error: ''kFloat32'' is not a member of ''torch'''
  rank: general
  match: |
    error: '\w+' is not a member of '(?:torch|at|c10)\b
    error: '(?:class|struct|using) (?:torch|at|c10)::[^\n]{1,200} has no member named
    no member named '\w+' in (?:namespace )?'(?:torch|at|c10)\b
    error: no matching function for call to '(?:torch|at|c10)::[^\n]{0,60}
    error: '(?:AT_CHECK|THC\w+)' was not declared
    THC?/TH\w*\.h: No such file
  cause: The code was written for another version of libtorch, whose C++ interface changes between releases, or a header is missing.
  fix: Include torch/torch.h as well as torch/script.h, and use the version that the project names. offline/cpp/main.cpp shows today's calls.
  cause_zh: 这段代码是为另一个版本的 libtorch 写的（它的 C++ 接口各版本之间会变），或者少包含了头文件。
  fix_zh: 同时包含 torch/torch.h 和 torch/script.h，并使用项目指定的版本。当前的写法可以参考 offline/cpp/main.cpp。
- code: no-compiler
  example: 'InvalidCxxCompiler: No working C++ compiler found'
  match: |
    No working C\+\+ compiler found
  cause: AOTInductor compiles the model as C++, and finds no compiler.
  fix: Install g++, or set CXX to a compiler.
  cause_zh: AOTInductor 需要把模型编译成 C++，但没有找到编译器。
  fix_zh: 安装 g++，或者用 CXX 指定编译器。
- code: no-cuda-toolkit
  example: 'OSError: CUDA_HOME environment variable is not set'
  match: |
    CUDA_HOME environment variable is not set
    fatal error: cuda\.h: No such file
  cause: Compiling for a GPU needs the CUDA toolkit. PyTorch's own package does not include it.
  fix: Install the toolkit for the CUDA version of your torch, and set CUDA_HOME to its folder.
  cause_zh: 为 GPU 编译需要 CUDA toolkit，PyTorch 的安装包里没有它。
  fix_zh: 安装与 torch 的 CUDA 版本一致的 toolkit，并把 CUDA_HOME 设为它的目录。
- code: no-triton
  example: 'TritonMissing: Cannot find a working triton installation'
  match: |
    Cannot find a working triton installation
  cause: AOTInductor writes GPU kernels with Triton, which is missing or too old.
  fix: Install the version of triton that your torch requires.
  cause_zh: AOTInductor 用 Triton 生成 GPU 算子，但 Triton 没有安装或版本太旧。
  fix_zh: 安装你的 torch 所要求版本的 triton。
