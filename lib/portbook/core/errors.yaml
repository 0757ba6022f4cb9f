# What `portbook explain` knows. `pattern` is a regular expression, matched without regard to case.
# The earliest match in a log is the cause. A `weak` entry is usually a consequence or a mere warning,
# and counts only when nothing else matches. "Inferred" marks what no run or source code confirms.

# Cambricon
- code: float-layer-on-mlu
  pattern: To do for CPU
  cause: A conv or linear layer that was never quantized reached the MLU, which runs them only as integers.
  fix: Quantize first. Call quantize_dynamic_mlu and then load the quantized weights, as the bundle's compile.py does.
  notebook: 03_quantize_layers
- code: no-card
  pattern: invalid device handle|\[Card\s*:\s*NONE\][^\n]{0,200}(?:error|fail)|no MLU can be used
  cause: No MLU card is selected (inferred), so every operator returns an unfilled tensor.
  fix: Check the driver with cnmon and select a real device. With no card, only save the offline model.
  notebook: 02_check_device
- code: empty-device-tensor
  pattern: Can\s?not call cpu_data on an empty tensor
  cause: A tensor was read that the MLU never computed, most likely because there is no card or set_device(-1) was called.
  fix: Run layer by layer only on a card. When saving offline, read no output and keep .cpu() out of forward.
  notebook: 02_check_device
- code: wrong-chip
  pattern: but the platform in kernel is MLU\d+
  cause: The model was compiled for another chip than the one that runs it.
  fix: Make the recipe's target, which compile.py passes to set_core_version, match the card (inferred).
  notebook: 05_save_offline
- code: cnml-parameter
  pattern: CNML_STATUS_INVALIDPARAM
  cause: CNML rejected an operator's shape or parameter.
  fix: The [cnmlError] line names the operator. Reshape its input to at most four axes (inferred), or cut the model before it.
  notebook: 02_check_device
- code: printed-device-tensor
  pattern: Expected object of scalar type Bool but got scalar type Float
  cause: A tensor on the MLU was printed, perhaps by a debugger (inferred).
  fix: Call .cpu() on it first.
  notebook: 02_check_device
- code: zip-checkpoint
  pattern: is a zip archive \(did you mean to use torch\.jit\.load
  cause: The checkpoint is in the zip format, which torch 1.3 cannot read.
  fix: Save it with _use_new_zipfile_serialization=False. The bundle's weights.pth already is.
  notebook: 05_save_offline
- code: newer-layer
  pattern: Can't get attribute '\w+' on <module 'torch|Can't get attribute '(?:SiLU|Hardswish|Mish|GELU)'|module 'torch[\w.]*' has no attribute '(?:SiLU|Hardswish|Hardsigmoid|Mish|GELU|silu|hardswish)'
  cause: The model uses a layer that this older torch does not have.
  fix: Ship a state dict and rewrite the layer. The bundle's model.py is that rewrite.
  notebook: 05_save_offline
- code: newer-torchscript
  pattern: version_number <= kMaxSupportedFileFormatVersion|maximum supported version for reading is
  cause: The TorchScript file was written by a newer torch than the one that reads it.
  fix: Trace in the old interpreter, as compile.py does, or use a libtorch as new as the writer.
  notebook: 05_save_offline
- code: firstconv
  pattern: You are using firstconv
  cause: The vendor's firstconv is on by default, and needs 1, 3 or 4 channels with mean and std in 0..1.
  fix: Set firstconv to False, and normalise on the host.
  notebook: 03_quantize_layers
- code: calibration-ignored
  pattern: evaluation reaches maxi\w+ img_num
  weak: true
  cause: The vendor's quantizer stopped watching after `iteration` calls, and ignored the other samples.
  fix: Raise iteration to the number of calibration calls.
  notebook: 03_quantize_layers
- code: unreached-layer
  pattern: Must run observer before calling calculate_qparams
  cause: A conv or linear layer never ran during calibration, so it has no scale.
  fix: Calibrate every branch, or remove the layer.
  notebook: 02_check_device
- code: vendor-quantized
  pattern: Unexpected key\(s\) in state_dict:[^\n]{0,2000}?\.(?:scale|quantized_mode)\b
  cause: A checkpoint from the vendor's quantizer was loaded into the float model.
  fix: Call quantize_dynamic_mlu on the model first, and load afterwards.
  notebook: 03_quantize_layers
- code: no-sdk
  pattern: No module named '?torch_mlu\.core
  cause: A script for the legacy SDK ran on the modern torch_mlu, which has no offline save.
  fix: On an MLU370, import torch_mlu and use .to('mlu'). For an MLU220 or MLU270, use Neuware's PyTorch 1.3.
  notebook: 02_check_device
- code: no-sdk
  pattern: No module named '?torch_mlu(?![.\w])|libcn(?:ml|rt)\.so[\d.]*:? cannot open
  cause: This interpreter cannot load the vendor's SDK.
  fix: Use the SDK's own Python, with its environment variables set, and name it as vendor_python.
  notebook: 02_check_device
- code: cpu-fallback
  pattern: Op cannot run on MLU device|Op running on CPU
  weak: true
  cause: An MLU kernel failed, and the CPU took the operator over.
  fix: Read the error above that line, and rewrite the operator.
  notebook: 02_check_device

# Checkpoints
- code: key-prefix
  pattern: Missing key\(s\) in state_dict:\s+"(?:module|_orig_mod)\.|Missing key\(s\) in state_dict:(?=[\s\S]{0,200000}?Unexpected key\(s\) in state_dict:\s+"(?:module\.|_orig_mod\.|state_dict"|epoch"|model"))|Unexpected key\(s\) in state_dict:\s+"(?:module|_orig_mod)\.
  cause: The weights are there under other names, with a prefix such as module. or nested under a key.
  fix: Strip the prefix or take the inner dict; portbook does both. strict=False would load nothing.
  notebook: 01_load_model
- code: weight-shapes
  pattern: size mismatch for \S+ copying a param with shape[^\n]{0,60}
  cause: The model was built with another class count or width than the checkpoint.
  fix: Build it with the arguments that it was trained with.
  notebook: 01_load_model
- code: missing-weights
  pattern: Missing key\(s\) in state_dict
  cause: The checkpoint lacks layers of this model, so it is of another architecture, or fused.
  fix: Build the architecture that was trained. Do not hide this with strict=False.
  notebook: 01_load_model
- code: unused-weights
  pattern: Unexpected key\(s\) in state_dict
  cause: The checkpoint has weights that this model has no place for.
  fix: Build the architecture that was trained.
  notebook: 01_load_model
- code: lfs-pointer
  pattern: invalid load key, 'v'
  cause: The file is most likely a Git LFS pointer, not the weights.
  fix: Run git lfs pull.
  notebook: 01_load_model
- code: web-page
  pattern: invalid load key, '<'
  cause: The file is a web page that was saved in place of the download.
  fix: Download it again from the link to the raw file.
  notebook: 01_load_model
- code: not-torchscript
  pattern: failed locating file constants\.pkl|file not found:\s+\S*constants\.pkl
  cause: A checkpoint was passed to torch.jit.load or torch::jit::load, which read only TorchScript.
  fix: Trace the model, and load the traced file.
  notebook: 04_trace
- code: cut-off-file
  pattern: failed finding central directory|unexpected EOF, expected \d+ more bytes|Ran out of input|pickle data was truncated|MetadataIncompleteBuffer
  cause: The file is cut off.
  fix: Copy or download it again, and compare the sizes.
  notebook: 01_load_model
- code: pickled-model
  pattern: Weights only load failed|No module named '(?:models|utils)[\w.]*'|Can't get attribute '\w+' on <module
  cause: The checkpoint is a whole pickled model, and its classes are not at hand.
  fix: Name it as the recipe's checkpoint. portbook reads the weights without those classes.
  notebook: 01_load_model
- code: gpu-checkpoint
  pattern: Attempting to deserialize object on (?:a )?CUDA device
  cause: The checkpoint was saved on a GPU that this machine lacks.
  fix: Load it with map_location="cpu".
  notebook: 01_load_model

# CUDA and libtorch
- code: baked-device
  pattern: (?:failed in the|Traceback of) TorchScript(?=[\s\S]{0,50000}?Expected all tensors to be on the same device)
  cause: It ends in "Expected all tensors to be on the same device". A trace keeps the device that it was made on as a constant.
  fix: Run `portbook repair` on the file. In C++, also assign each moved input, as in x = x.to(torch::kCUDA).
  notebook: 04_trace
- code: mixed-devices
  pattern: Expected all tensors to be on the same device|Expected object of (?:device type|backend) \w+ but got|Input type \(\w*\.?\w*(?:Float|Half)\w*\) and weight type \(torch\.cuda\.\w+\)|Input type \(torch\.cuda\.\w+\) and weight type \(torch\.(?!cuda)\w+\)|Input type \(C\w+Type\) and weight type \(C\w+Type\)
  cause: A tensor stayed on the CPU. It may be a plain attribute, made in forward, frozen into a trace, or an input whose .to() was discarded.
  fix: Run `portbook check` on the recipe or the traced file to get the line. In C++, write x = x.to(torch::kCUDA).
  notebook: 02_check_device
- code: mixed-types
  pattern: Input type \([\w.:]+\) and (?:weight|bias) type \([\w.:]+\) should be the same|expected scalar type \w+ but found \w+|must have the same dtype
  cause: The input and the weights have different types, such as half and float, or double from NumPy.
  fix: Convert the input to the type that manifest.json lists.
  notebook: 01_load_model
- code: host-read
  pattern: can't convert (?:cuda|mlu)\S* (?:device type )?tensor to numpy
  cause: NumPy was given a tensor that is on the device.
  fix: Inside forward, stay in tensors. Outside it, call .cpu() first.
  notebook: 02_check_device
- code: no-cuda
  pattern: not linked with support for cuda devices|Could not run '[\w:.]+' with arguments from the 'CUDA' backend|Cannot initialize CUDA without ATen_cuda
  cause: The program was not linked with libtorch_cuda, or the linker dropped it as unused.
  fix: Link a CUDA build of libtorch with -Wl,--no-as-needed -ltorch_cuda, as offline/cpp does.
  notebook: 05_save_offline
- code: no-cuda
  pattern: Torch not compiled with CUDA enabled|Found no NVIDIA driver|No CUDA GPUs are available|CUDA driver version is insufficient|driver on your system is too old|no kernel image is available|invalid device ordinal
  cause: This torch, its driver and the GPU do not fit together, or there is no such GPU.
  fix: Compare nvidia-smi with torch.version.cuda. Remove any hard-coded .cuda() to run without a GPU.
  notebook: 02_check_device
- code: gpu-memory
  pattern: CUDA (?:error:\s+)?out of memory|CUBLAS_STATUS_ALLOC_FAILED
  cause: The GPU ran out of memory.
  fix: Turn gradients off (torch::NoGradGuard in C++), and use a smaller batch.
  notebook: 05_save_offline
- code: index-out-of-range
  pattern: srcIndex < srcSelectDimSize|device-side assert triggered|index out of range in self
  cause: An index, often a token id or a position, is larger than its table. A GPU reports that late, on another line.
  fix: Run the same input on the CPU, which names the right line.
  notebook: 01_load_model
- code: missing-operator
  pattern: Unknown builtin op:\s+[\w:]+
  cause: The TorchScript file calls an operator that this program does not have.
  fix: Load the library that defines it, or a newer libtorch, or keep that operator out of the trace.
  notebook: 04_trace
- code: cpp-abi
  pattern: undefined (?:reference to|symbol:?)\s+\W?(?:c10::|at::|torch::|_ZN3c10|_ZN2at|_ZN5torch)|C\+\+\d+ or later compatible compiler is required
  cause: The program and libtorch were built with different C++ standards or ABIs, or a library is not linked.
  fix: Build as offline/cpp/CMakeLists.txt does.
  notebook: 05_save_offline
- code: dict-output
  pattern: Encountering a dict at the output of the tracer|Only tensors[^\n]{0,80}can be output from traced functions|Expected Tensor but got (?:Tuple|GenericDict|GenericList)
  cause: The model returns a dict or a tuple where one tensor is expected.
  fix: Return a flat tuple, and read it with toTuple() in C++. portbook's trace does, and keeps the names.
  notebook: 04_trace
- code: cached-state
  pattern: Graphs differed across invocations
  cause: The second call took another path than the first, so forward keeps state, such as a cached grid.
  fix: Build that tensor on every call, or make it a buffer.
  notebook: 02_check_device
- code: wrong-shape
  pattern: shape '\[[^\]]{0,80}\]' is invalid for input of size|The size of tensor a \(\d+\) must match|expected input\[[^\]]{0,80}\] to have \d+ channels|shapes cannot be multiplied
  cause: The input has another shape than the model expects, or than a trace was frozen to.
  fix: Check the layout (NCHW), and give portbook samples of every shape that you use.
  notebook: 04_trace
- code: tracer-warnings
  pattern: TracerWarning
  weak: true
  cause: The tracer froze a Python value. That is harmless for a fixed shape, and wrong for a tensor's values.
  fix: Run `portbook check`, which tells the two apart.
  notebook: 04_trace
