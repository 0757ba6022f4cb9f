title: Tracing, scripting and torch.export
title_zh: 追踪、script 和 torch.export
notebook: 04_trace
entries:
- code: data-parallel
  example: Could not export Python function call 'Scatter'
  match: |
    Could not export Python function call '(?:Scatter|Gather|Broadcast)'
    DataParallel is not supported by ONNX exporter
    Couldn't export Python operator (?:Scatter|Gather|Broadcast)\b
    '(?:Distributed)?DataParallel' object has no attribute
  cause: The model is still wrapped in DataParallel.
  fix: Trace or export model.module.
  cause_zh: 模型外面还包着 DataParallel。
  fix_zh: 改为追踪或导出 model.module。
- code: python-function
  example: Could not export Python function call 'SwishImplementation'
  match: |
    Could not export Python function call(?: '\w+')?
    Couldn't export Python operator \w+
    (?:operator|op) \W?prim::PythonOp
    unsupported kind: prim::PythonOp
  cause: The model calls a torch.autograd.Function, which is Python code and cannot be saved in a trace or in ONNX.
  fix: For inference, replace its apply() by the plain torch operations of its forward. Turn gradient checkpointing off; EfficientNet has set_swish(memory_efficient=False).
  cause_zh: 模型调用了 torch.autograd.Function，它是 Python 代码，无法存进 trace 或 ONNX。
  fix_zh: 推理时不要调用它的 apply()，直接写出它 forward 里的 torch 运算。同时关闭梯度检查点；EfficientNet 可以调用 set_swish(memory_efficient=False)。
- code: missing-operator
  example: 'Unknown builtin op: torchvision::nms'
  match: |
    Unknown builtin op: (?!aten::|prim::)\w+::\w+
  cause: The TorchScript file calls an operator of another library, such as torchvision, which this program has not loaded.
  fix: In Python, import that library before torch.jit.load. In C++, link it with -Wl,--no-as-needed, or keep that operator out of the trace.
  cause_zh: TorchScript 文件调用了 torchvision 等其他库的算子，而当前程序没有加载那个库。
  fix_zh: Python 中先 import 那个库再 torch.jit.load。C++ 中用 -Wl,--no-as-needed 链接它，或者把这个算子移到 trace 之外。
- code: missing-operator
  example: 'Unknown builtin op: aten::scaled_dot_product_attention'
  match: |
    Unknown builtin op(?:: [\w:]+)?
  cause: The TorchScript file calls an operator that this libtorch does not have, most likely because a newer torch wrote it.
  fix: Use a libtorch as new as the writer, or trace with the reader's version. Link a static libtorch with --whole-archive.
  cause_zh: TorchScript 文件用到了当前 libtorch 没有的算子，多半因为它是更新的 torch 生成的。
  fix_zh: 换用不低于生成方版本的 libtorch，或者用读取方的版本重新追踪。静态链接 libtorch 时要加 --whole-archive。
- code: dict-output
  example: Encountering a dict at the output of the tracer
  match: |
    Encountering a dict at the output of the tracer
    Only tensors[^\n]{0,80}can be output from traced functions
    Tracer cannot infer type of (?:\w+Output\w*\(|\{)
    Expected Tensor but got (?:Tuple|GenericDict|GenericList|TensorList)
    Expected (?:Tuple|GenericList|TensorList|GenericDict) but got \w+
    is(?:Tensor|Tuple|TensorList)\(\) (?:INTERNAL )?ASSERT FAILED
  cause: The model returns a dict, a tuple, None or another object where the tracer or the C++ program expects something else.
  fix: Return a flat tuple of tensors (return_dict=False in transformers), and read it with toTuple()->elements() in C++. portbook's trace does, and keeps the names.
  cause_zh: 模型返回的是 dict、tuple、None 或其他对象，与追踪器或 C++ 程序期望的不一致。
  fix_zh: 让模型返回只含张量的一层 tuple（transformers 中设 return_dict=False），C++ 里用 toTuple()->elements() 读取。portbook 的 trace 就是这样做的，并会保留各输出的名字。
- code: not-scriptable
  example: Compiled functions can't take variable number of arguments
  match: |
    Compiled functions can't take variable number of arguments
    torch\.jit\.frontend\.\w+Error
    UnsupportedNodeError
    This attribute exists on the Python module
    Tried to access nonexistent attribute or method
    Python builtin <[^\n]{1,80}> is currently not supported in Torchscript
    python value of type '\w+' cannot be used as a value
    Expected integer literal for index
    Could not cast (?:attribute|value of type) [^\n]{1,60} to
    is not usable in a script method
    cannot create weak reference to 'numpy\.ufunc'
    Can't get source for <[^\n]{1,200}TorchScript requires source access
    was inferred to be of type 'Tensor' because it was not annotated
    Inferred '\w+' to be of type 'Tensor' because it was not annotated
    previously ha[ds] type [^\n]{1,80} but is now being assigned
    is set to type [^\n]{1,80} in the true branch
    Previous return statement returned a value of type
    Unsupported value kind: \w+
    Unknown type (?:name|constructor) \S+
  cause: torch.jit.script compiles only a typed subset of Python, and the line marked HERE is outside it.
  fix: Use torch.jit.trace, which runs any Python; `portbook check RECIPE -p target cuda` says whether the trace can be trusted. If you need script, annotate the types and rewrite that line.
  cause_zh: torch.jit.script 只能编译带类型的 Python 子集，标有 HERE 的那一行超出了这个范围。
  fix_zh: 改用 torch.jit.trace，它对 Python 写法没有限制；`portbook check RECIPE -p target cuda` 会告诉你 trace 是否可信。必须用 script 的话，请补上类型注解并改写那一行。
- code: trace-input
  example: Type 'Tuple[Tensor, int]' cannot be traced
  match: |
    Type '[^\n]{1,200}' cannot be traced
    Tracer cannot infer type of
    Only tuples, lists and Variables (?:are )?supported as JIT inputs
    inputs to traced functions must have consistent (?:element )?type
    but instead got value of type \w+
    received an input of unsupported type
    Found <class '[\w.]+'> in output, which is not a known type
  cause: An input or an output is no tensor. It is a number, a string, None, an array or an object of your own.
  fix: Wrap the model in a module that takes and returns only tensors, and fixes the other arguments. In a recipe, forward_args and outputs do that.
  cause_zh: 某个输入或输出不是张量，而是数字、字符串、None、数组或自定义对象。
  fix_zh: 给模型包一层 Module，只收发张量，其余参数在里面写定。recipe 里用 forward_args 和 outputs 即可。
- code: unregistered-layer
  example: Cannot insert a Tensor that requires grad as a constant
  match: |
    Cannot insert a Tensor that requires grad as a constant
    but it is not part of the active trace
    module is not installed as a submodule
  cause: forward uses weights that the traced module does not own. The layer lives in a plain list, is made inside forward, or a function was traced in place of the module.
  fix: Make layers in __init__, keep them in an nn.ModuleList, and trace the module itself, without DataParallel.
  cause_zh: forward 用到了不属于被追踪模块的权重：这一层放在普通 list 里、在 forward 里临时创建，或者追踪的是函数而不是模块。
  fix_zh: 在 __init__ 里创建各层并放进 nn.ModuleList，直接追踪模块本身，不要包 DataParallel。
- code: cached-state
  example: Graphs differed across invocations
  notebook: 02_check_device
  match: |
    Graphs differed across invocations
    Tensor-valued Constant nodes differed in value
  cause: The second call took another path than the first, so forward keeps state, such as a cached grid, or draws random numbers.
  fix: Call eval(). Build that tensor on every call or make it a buffer, or run the model once before tracing.
  cause_zh: 第二次调用走了与第一次不同的路径，说明 forward 保存了状态（如缓存的网格），或者用了随机数。
  fix_zh: 先调用 eval()。那个张量要么每次重新生成，要么注册为 buffer；也可以在追踪前先运行一次模型。
- code: trace-differs
  example: Output nr 1. of the traced function does not match
  rank: general
  match: |
    of the traced function does not match
    Trace had nondeterministic nodes
    Tracing failed sanity checks
  cause: The trace gives other outputs than the model. Dropout is still on, or forward uses random numbers, state or values that the tracer cannot see.
  fix: Call eval() before tracing. If it remains, `portbook check RECIPE -p target cuda` names the line; check_trace=False would only hide it.
  cause_zh: trace 的输出与模型不一致：Dropout 还开着，或者 forward 用到了随机数、内部状态或追踪器看不到的值。
  fix_zh: 追踪前先调用 eval()。如果仍然不一致，`portbook check RECIPE -p target cuda` 会指出是哪一行；check_trace=False 只会掩盖问题。
- code: untraced-output
  example: output of traced region did not have observable data dependence with trace inputs
  match: |
    did not have observable data dependence with trace inputs
  cause: An output was computed outside of torch, through NumPy, .data or an extension, so the trace would hold a constant.
  fix: Compute it with torch operations, or return the tensors before that step and finish outside the trace.
  cause_zh: 某个输出是绕过 torch 算出来的（经过 NumPy、.data 或扩展），trace 里只会留下一个常量。
  fix_zh: 改用 torch 运算，或者在那一步之前就返回张量，剩下的放到 trace 之外做。
- code: module-hooks
  example: Modules that have backward hooks assigned can't be compiled
  match: |
    hooks assigned can't be compiled
  cause: A layer still has a hook from training, pruning or a visualiser.
  fix: Remove it with its handle's remove(), or build a fresh model and load the state dict.
  cause_zh: 某一层上还挂着训练、剪枝或可视化时注册的 hook。
  fix_zh: 用 hook 句柄的 remove() 移除它，或者重新构建模型再加载 state dict。
- code: save-script-module
  example: Tried to serialize object __torch__.Net which does not have a __getstate__ method
  match: |
    Tried to serialize object \S+ which does not have a __getstate__
    ScriptModules cannot be (?:deepcopied using copy\.deepcopy or )?saved using torch\.save
    (?:can't|cannot) pickle '?torch\._C\.Script\w+
  cause: A TorchScript module was pickled, as torch.save does.
  fix: Save it with torch.jit.save.
  cause_zh: 对 TorchScript 模块做了 pickle，torch.save 就是这样保存的。
  fix_zh: 改用 torch.jit.save 保存。
- code: script-attribute
  example: '''RecursiveScriptModule'' object has no attribute ''stride'''
  match: |
    '(?:Recursive|TopLevelTraced)(?:Script)?Module' object has no attribute '\w+'
    Method '\w+' is not defined
  cause: A TorchScript file keeps only its weights and the methods that were traced or compiled. Other attributes are gone, and what torch::save wrote has no forward.
  fix: Trace the method that you need with torch.jit.trace_module, and keep values such as strides or class names beside the file, as manifest.json does.
  cause_zh: TorchScript 文件只保留权重和被追踪或编译过的方法，其他属性都不会保存；torch::save 存的文件也没有 forward。
  fix_zh: 用 torch.jit.trace_module 追踪需要的方法；步长、类别名这类值请像 manifest.json 那样另存在文件旁边。
- code: compiled-model
  example: Detected that you are using FX to torch.jit.trace a dynamo-optimized function
  match: |
    (?:trace|symbolically trace) a dynamo-optimized function
  cause: The model, or a part of it, is wrapped by torch.compile.
  fix: Trace or export it before torch.compile, or take model._orig_mod.
  cause_zh: 模型或它的一部分被 torch.compile 包装过。
  fix_zh: 在 torch.compile 之前追踪或导出，或者改用 model._orig_mod。
- code: value-branch
  example: Could not guard on data-dependent expression
  match: |
    Could not (?:guard on|extract specialized integer from) data-dependent expression
    Dynamic control flow is not supported
    Data-dependent (?:branching|jump)
  cause: forward branches on a tensor's values, or makes a size from them, and a graph cannot hold that.
  fix: Use torch.where or torch.cond, or move that step, often NMS, out of the exported model.
  cause_zh: forward 根据张量的值走分支或决定尺寸，静态图无法表示。
  fix_zh: 改用 torch.where 或 torch.cond，或者把这一步（常见的是 NMS）移到导出的模型之外。
- code: frozen-shape
  example: Constraints violated (batch)!
  match: |
    Constraints violated \([^\n]{0,80}
    but your code specialized it to be a constant
    Found the following conflicts between user-specified ranges and inferred ranges
    Attempting to broadcast a dimension of length s\d+
  cause: An axis was declared dynamic, but the model's code or an example of size 1 fixes it, limits it or ties it to another.
  fix: Export with an example of size 2 or more on that axis, take sizes from x.shape without int(), give equal axes the same Dim, and use the range that the message suggests.
  cause_zh: 某一维被声明为动态，但模型代码或大小为 1 的示例输入把它固定、限制住，或者与另一维绑在了一起。
  fix_zh: 导出时让示例输入在这一维上不小于 2；尺寸直接取自 x.shape，不要套 int()；必须相等的维用同一个 Dim；并采用报错里建议的范围。
- code: capture-failed
  example: Failed to export the model with torch.export
  notebook: 02_check_device
  rank: general
  match: |
    Failed to export the model with torch\.export
    torch\._dynamo\.exc\.(?:Unsupported|UserError)
    \.numpy\(\) is not supported for tensor subclasses
    Cannot access data pointer of Tensor \(e\.g\. FakeTensor
  cause: torch.export cannot follow something in forward, such as NumPy, an extension or a Python side effect.
  fix: Run `portbook check RECIPE -p target cuda` to get the line. For ONNX, dynamo=False uses the tracer, which accepts more; compare its outputs with the model's.
  cause_zh: torch.export 无法处理 forward 里的某些内容，例如 NumPy、扩展或 Python 的副作用。
  fix_zh: 运行 `portbook check RECIPE -p target cuda` 定位到具体的行。导出 ONNX 时可以加 dynamo=False 改用追踪器，它的限制更少，但要核对输出是否与模型一致。
- code: newer-torchscript
  example: terminate called after throwing an instance of 'torch::jit::ErrorReport'
  rank: general
  match: |
    torch::jit::(?:script::)?ErrorReport(?=')
    Arguments for call are not valid(?=[\s\S]{0,20000}?Serialized File)
  cause: This libtorch cannot compile the code inside the TorchScript file, most likely because another version of torch wrote it.
  fix: Trace with the version of torch that matches libtorch, or use the libtorch of the writer's version.
  cause_zh: 当前的 libtorch 无法编译 TorchScript 文件里的代码，多半因为它是另一个版本的 torch 生成的。
  fix_zh: 用与 libtorch 版本一致的 torch 重新追踪，或者换用与生成方版本一致的 libtorch。
- code: not-scriptable
  example: torch.jit.script … Arguments for call are not valid … <--- HERE
  rank: general
  match: |
    Arguments for call are not valid
    <--- HERE
  near: |
    jit\.script
    create_script_module
    is being compiled since it was called from
  cause: torch.jit.script cannot compile the line marked HERE. It takes only a typed subset of Python, and treats an argument without a type as a tensor.
  fix: Use torch.jit.trace, which runs any Python; `portbook check RECIPE -p target cuda` says whether the trace can be trusted. If you need script, annotate the types and rewrite that line.
  cause_zh: torch.jit.script 无法编译标有 HERE 的那一行。它只接受带类型的 Python 子集，没有注解的参数一律当作张量。
  fix_zh: 改用 torch.jit.trace，它对 Python 写法没有限制；`portbook check RECIPE -p target cuda` 会告诉你 trace 是否可信。必须用 script 的话，请补上类型注解并改写那一行。
- code: script-run-failed
  example: The following operation failed in the TorchScript interpreter
  rank: general
  match: |
    operation failed in (?:the TorchScript )?interpreter
  cause: The TorchScript file loaded, and failed on this input. The reason is on the last line of its traceback. Usually the input's shape, type or device is not that of the trace.
  fix: Give it the shape, type and device that it was traced with. `portbook check` on the file lists what the trace froze.
  cause_zh: TorchScript 文件能加载，但在这个输入上失败了，原因写在它的调用栈最后一行。通常是输入的形状、类型或设备与追踪时不同。
  fix_zh: 使用与追踪时相同的形状、类型和设备。对文件运行 `portbook check`，可以看到 trace 固定了哪些东西。
- code: tracer-warnings
  example: 'TracerWarning: Converting a tensor to a Python boolean'
  rank: warning
  match: |
    TracerWarning
    might cause the trace to be incorrect
  cause: The tracer froze a Python value. That is harmless for a fixed shape, and wrong for a tensor's values.
  fix: Run `portbook check RECIPE -p target cuda`, which tells the two apart.
  cause_zh: 追踪器把一个 Python 值固定成了常量。如果它来自固定的形状则无妨，来自张量的值就会出错。
  fix_zh: 运行 `portbook check RECIPE -p target cuda`，它能区分这两种情况。
