title: No error, but a wrong result
title_zh: 没有报错，但结果不对
notebook: 03_quantize_layers
entries:
- code: no-detections
  example: My ported model detects nothing
  example_zh: 量化后检测不到目标
  rank: complaint
  match: |
    \b(?:detects?|detecting|detected|finds?) (?:nothing|no (?:objects?|boxes|faces|targets?|text))
    (?:not|n't|cannot|unable to|fails? to|no longer) (?:detect(?:s|ing)?|find(?=\s+(?:any\s+)?(?:objects?|faces|people|boxes)|\s+anything)) (?:any(?:thing)?\b(?! (?:GPU|CUDA|MLU|device|card))|(?:the )?(?:objects?|faces|targets?|people))
    (?<!\()\b(?:no|zero|empty) (?:detections?|bounding box(?:es)?|b?boxes)\b(?![,)] \d)
    nothing (?:is|was|gets|got|being) detected
    (?:does not|doesn't|won't|can't|cannot|not) detect(?:ing)?\s*(?:[.!?]|\Z)
    no (?:objects?|faces|targets?) (?:is |are |were |was )?(?:detected|found)
    \b(?:detections|boxes|predictions?|(?:detection|predict\w*|inference) results?) (?:\S+ ){0,3}?(?:is|are) (?:always |all )?empty
    (?:检测|识别|检|探测)不(?:到|出)(?![^，。\s]{0,3}\s?(?:板卡|设备|显卡|驱动|卡|GPU|MLU|CUDA))
    (?:无法|不能|没有?|未能?)(?:检测|识别|檢測)(?:到|出)(?![^，。\s]{0,3}\s?(?:板卡|设备|显卡|驱动|卡|GPU|MLU|CUDA))
    (?:没有?|无|不出)(?:任何)?(?:检测|目标|预测)?框
    (?:没有?|无)(?:任何)?(?:检测|识别)结果
    (?:检测|识别|推理)结果(?:为|是|都是|全是)空
    (?:檢測|偵測)不到
    (?:量化|转换|移植|部署|导出)[^，。]{0,12}(?:没有?|无|不出)(?:任何)?(?:结果|输出|目标)
  cause: A detector that finds nothing has one of a few silent causes. Check them in this order.
  fix:
  - Weights. Does `portbook check` pass? strict=False hides weights that did not load, or that belong to another architecture.
  - Preprocessing. Does the float model detect on the same input? Compare the pixel range (0..1 or 0..255), mean and std, RGB or BGR, and letterboxing with training. firstconv normalises on the chip, so do not do it twice.
  - Calibration. Use 32 or more real photos. The vendor's quantizer watches only `iteration` calls, by default one; name its file as vendor_checkpoint, and read the layer ranking.
  - Decoding. Use the anchors, class count and input size in manifest.json, since training may have replaced the YAML's anchors. Lower the threshold, and apply sigmoid once.
  - The board. Its tensors are NHWC and may be half (known), and with no card nothing is computed (inferred). `run_model check` tests the offline model apart from your code.
  cause_zh: 检测不到目标又没有报错，原因不外乎以下几种，请按顺序排查。
  fix_zh:
  - 权重：`portbook check` 能通过吗？strict=False 会掩盖权重没加载上或网络结构不符的问题。
  - 预处理：同样的输入，浮点模型能检测到吗？核对像素范围（0..1 还是 0..255）、mean 和 std、RGB 还是 BGR、letterbox 是否与训练一致。firstconv 会在芯片上做归一化，不要做两遍。
  - 校准：至少用 32 张真实图片。厂商的量化工具只统计前 `iteration` 次调用，默认只有一次；把它生成的文件填到 vendor_checkpoint，查看各层的误差排名。
  - 解码：使用 manifest.json 里的 anchor、类别数和输入尺寸，训练可能已经替换了 YAML 里的 anchor。调低阈值试试，并确认 sigmoid 只做了一次。
  - 板卡：张量是 NHWC 排布，可能是半精度（已知）；没有板卡时什么也不会计算（推断）。`run_model check` 可以撇开你的代码，单独检验离线模型。
- code: wrong-boxes
  example: The boxes are shifted
  example_zh: 检测框位置偏移
  rank: complaint
  match: |
    boxes (?:are|look|is) (?:all )?(?:shifted|offset|wrong|misplaced|everywhere|too (?:large|big|small)|in the wrong)
    (?:too many|wrong|random|shifted|misplaced) (?:bounding |b)?boxes
    (?:thousands|hundreds|lots|a lot) of (?:\w+ )?b?boxes
    框的?(?:位置|坐标|大小)?(?:都|全|有|发生|出现|整体)?(?:偏移|偏了|不对|不准|错位|错乱|很乱|乱飞|太多|特别多|很多)
    (?:满屏|很多|一堆|大量)(?:都是|的)?(?:乱|检测|错误的?)?框
  cause: Boxes in the wrong place, or far too many, come from the decoding more often than from the model.
  fix:
  - Undo the letterbox. Subtract the padding, and then divide by the scale.
  - Use the anchors and strides in manifest.json, each with its own output.
  - Read the outputs in their real layout and type. An MLU's are NHWC, and may be half (known).
  - Apply sigmoid once, then the threshold, then NMS. Compare with the bundle's predict.py.
  cause_zh: 框的位置不对或数量过多，问题多半出在解码，而不是模型。
  fix_zh:
  - 还原 letterbox：先减去填充，再除以缩放比例。
  - 使用 manifest.json 里的 anchor 和步长，并与各个输出一一对应。
  - 按实际的排布和类型读取输出。MLU 的输出是 NHWC，可能是半精度（已知）。
  - sigmoid 只做一次，然后过阈值，再做 NMS。可以对照 portbook 生成的 predict.py。
- code: constant-output
  example: The output is all zeros
  example_zh: 输出全是 0
  rank: complaint
  match: |
    \b(?:outputs?|results?|predictions?) (?:is|are|becomes?) (?:all |always )(?:zeros?|0\b|NaNs?\b|the same|black|identical)
    \b(?:outputs?|results?) (?:is|are|becomes?) NaNs?\b
    (?:same|identical) (?:output|result|prediction|class)s? (?:for|on|regardless of) (?:every|all|any|different|the input)
    always (?:predicts?|outputs?|returns?|gives?) (?:the same|zeros?|NaN)
    \b(?:outputs?|text) (?:is|are) (?:always )?(?:empty|blank)\b
    (?:输出|结果)[^，。\s]{0,3}(?:全|都|总|一直|始终)部?(?:是|为|都是)?\s?(?:0(?![.\d])|零|NaN|一样|相同|黑)
    (?:输出|结果)(?:是|为|出现)\s?NaN
  cause: An output that is NaN, zero or the same for every input means that values overflow, or that the input never reaches it.
  fix:
  - Run it in float32. Half overflows above 65504, and `portbook check` names weights that hold NaN.
  - Check the input's type and range. Bytes divided by 255 as integers are all zero.
  - In a trace or an export, whatever passed through NumPy, .item() or .data is a constant. `portbook check RECIPE -p target cuda` names the line.
  - In C++, clone() what from_blob wraps, and wait for the device before copying the outputs back.
  - Calibrate on real samples, preprocessed as in use.
  cause_zh: 输出是 NaN、全零，或者不随输入变化，说明数值溢出了，或者输入根本没有传到输出。
  fix_zh:
  - 先用 float32 运行。半精度超过 65504 就会溢出；`portbook check` 会指出含 NaN 的权重。
  - 检查输入的类型和范围。uint8 按整数除以 255 会全部变成 0。
  - 追踪或导出时，经过 NumPy、.item() 或 .data 的值都会变成常量。`portbook check RECIPE -p target cuda` 会指出是哪一行。
  - C++ 中 from_blob 得到的张量要 clone()；取回输出之前要等设备算完。
  - 用真实样本校准，预处理要与实际使用时一致。
- code: tolerance-missed
  example: Accuracy drops after quantization
  example_zh: 量化后精度下降
  rank: complaint
  match: |
    \btolerance-missed
    \b(?:accuracy|mAP|precision) (?:\w+ ){0,2}?(?:drop|degrad|decreas|fell|falls|loss|lost|is (?:much |very |too )?(?:worse|lower|low|bad|poor))\w*[^\n]{0,80}(?:quanti[sz]|int8|MLU)
    (?:quanti[sz]|int8)[^\n]{0,80}\b(?:accuracy|mAP) (?:\w+ ){0,2}?(?:drop|degrad|decreas|fell|falls|is (?:much |very |too )?(?:worse|lower|low|bad|poor))
    \b(?:poor|bad|low|worse|lower|drop in|loss of|loses) (?:accuracy|results?|mAP) (?:after|with|when|in)[^\n]{0,40}(?:quanti[sz]|int8)
    (?:精度|准确率|mAP|效果)\s?[^，。\s]{0,4}(?:下降|降低|损失|掉|变差|很差|很低|太低|不好|骤降)
    掉点
    (?:quanti[sz]|int8)[^\n]{0,80}\b(?:accuracy|mAP|performance) (?:\w+ ){0,2}?(?:reduced|worse|lower|zero|terrible|bad|poor)
    \b(?:accuracy|mAP) (?:drops?|dropped|degradation)\b(?![^\n]{0,40}(?:ONNX|libtorch|TorchScript|conver|export))(?![:=]?\s*\d)
    (?:quanti[sz]|int8)[^\n]{0,80}\b(?:not (?:as )?(?:good|accurate|correct|right)|(?:bad|poor|strange|weird) (?:results?|predictions?|outputs?|accuracy|performance)|worse|lower than|inaccurate|(?:accuracy|mAP|precision)\b[^\n]{0,30}\b(?:drops?|dropped|decreased?|degrade[sd]))\b
  cause: int8 should cost about a point. A larger loss comes from the preprocessing, the calibration, or a few sensitive layers.
  fix:
  - Score the float model on the same samples. If it is as bad, the weights or the preprocessing are wrong, and quantization is innocent.
  - Calibrate on 32 or more real samples, with optimize on.
  - If the loss is within twice its standard error, evaluate on more samples.
  - If one or two layers stand out in the ranking, widen them with layer_bits, or raise int16_share.
  cause_zh: int8 通常只损失一个点左右。损失更大，原因在预处理、校准，或少数敏感的层。
  fix_zh:
  - 用同样的样本评估浮点模型。如果一样差，就是权重或预处理有问题，与量化无关。
  - 至少用 32 个真实样本校准，并开启 optimize。
  - 如果损失不超过标准误差的两倍，请用更多样本评估。
  - 如果误差排名里有一两层特别突出，用 layer_bits 提高它们的位宽，或者调大 int16_share。
- code: results-differ
  example: The results differ between Python and C++
  example_zh: C++ 和 Python 的结果不一致
  notebook: 04_trace
  rank: complaint
  match: |
    \b(?:outputs?|results?|predictions?) (?:\S+ ){0,6}?(?:differs?|different|inconsistent|mismatch|(?:do|does)(?: not|n't) match|not the same|(?:is|are) (?:wrong|incorrect|garbage))\b
    \b(?:different|inconsistent|wrong|incorrect) (?:inference )?(?:outputs?|results?|predictions?) (?:between|from|in|with|after|than|on|when|using)
    Tensor-likes are not close
    \b(?:accuracy|mAP|precision) (?:\w+ ){0,2}?(?:drop|degrad|decreas)\w* [^\n]{0,40}(?:ONNX|libtorch|TorchScript|conver|export)
    \b(?:ONNX|libtorch|TorchScript|traced|MLU\d*|C\+\+|convert(?:ed|ing)|conversion|exported|ported|deploy\w*)[^\n]{0,80}\b(?:not (?:as )?(?:good|accurate|correct|right)|(?:bad|poor|strange|weird) (?:results?|predictions?|outputs?|accuracy|performance)|worse|lower than|inaccurate|(?:accuracy|mAP|precision)\b[^\n]{0,30}\b(?:drops?|dropped|decreased?|degrade[sd]))\b
    \b(?:gap|discrepanc(?:y|ies)|(?<!max\s)(?<!mean\s)differences?|mismatch|inconsistency) (?:\w+ ){0,3}?between [^\n]{0,60}\b(?:ONNX|libtorch|TorchScript|traced|MLU\d*|C\+\+|convert(?:ed|ing)|conversion|exported|ported|deploy\w*)\b(?![^\n]{0,60}\de-\d)
    (?:转|导出|移植|部署)[^，。]{0,16}后[^，。]{0,8}(?:精度|准确率|效果|置信度)[^，。]{0,4}(?:下降|降低|变差|很差|变低|不好)
    (?:ONNX|int8|quanti[sz]|libtorch|TorchScript|trace|MLU|C\+\+)[^\n]{0,60}\b(?:different|inconsistent|wrong|incorrect|garbage) (?:inference )?(?:outputs?|results?|predictions?)
    Not equal to tolerance rtol
    (?:结果|输出)[^，。]{0,24}(?:不一致|不一样|不同|对不上|对不齐|不对|不正确|差异|相差|差别|误差很大|乱码|全错)
  cause: Two runs of one model differ when their inputs, their modes or their graphs do. Differences near 1e-5 are only rounding.
  fix:
  - Feed both the same saved tensor. If they then agree, the preprocessing differs in RGB or BGR, range, resizing, or NCHW against NHWC.
  - Call eval() before tracing or exporting, and load the weights strictly.
  - Run `portbook check RECIPE -p target cuda`. It names the branches, loops and shapes that a trace freezes.
  - On a GPU, turn TF32 and half off to compare. In C++, call contiguous() before reading a tensor's memory.
  cause_zh: 同一个模型两处结果不同，是因为输入、模式或计算图不同。1e-5 量级的差异只是舍入误差。
  fix_zh:
  - 两边输入同一个保存好的张量。如果这时结果一致，就是预处理不同：RGB 与 BGR、像素范围、缩放方式，或 NCHW 与 NHWC。
  - 追踪或导出之前调用 eval()，并严格加载权重。
  - 运行 `portbook check RECIPE -p target cuda`，它会指出被 trace 固定下来的分支、循环和形状。
  - 在 GPU 上对比时，先关闭 TF32 和半精度。C++ 中读取张量内存之前要调用 contiguous()。
- code: no-speedup
  example: The int8 model is slower than float
  example_zh: 量化后速度反而变慢
  notebook: 05_save_offline
  rank: complaint
  match: |
    (?:quanti[sz]|int8|ONNX|libtorch|TorchScript|traced|MLU|ported)[^\n]{0,80}\b(?:slower|(?:very|too|so) slow|no speed-?\s?up)
    \b(?:slower|slow|no speed-?\s?up) (?:\w+ ){0,3}?(?:after|with|in|on) [^\n]{0,30}(?:quanti[sz]|int8|ONNX|libtorch|MLU)
    (?:速度|推理|量化后|运行)[^，。]{0,16}(?:变慢|更慢|很慢|太慢|还慢|没有?(?:提升|变快|加快))
  cause: A port is slow when the timing includes start-up, or when part of the model does not run where it should.
  fix:
  - Time it after several warm-up calls, with gradients off, in a Release build, and wait for the device before stopping the clock.
  - Look for operators that fell back to the CPU. On an MLU, run the fused or offline model, not layer by layer.
  - On a CPU, quantize convs statically. int8 gains little without VNNI or Arm's dot product instructions.
  - Time the preprocessing and NMS apart from the model.
  cause_zh: 移植后速度慢，要么是计时包含了启动开销，要么是模型有一部分没有跑在该跑的地方。
  fix_zh:
  - 先预热几次再计时，关闭梯度，使用 Release 构建，停止计时前要等设备算完。
  - 检查有没有算子回退到 CPU。MLU 上请运行融合模式或离线模型，不要用逐层模式。
  - CPU 上的卷积要做静态量化。没有 VNNI 或 Arm 点积指令时，int8 的收益很小。
  - 把预处理和 NMS 的耗时与模型分开统计。
- code: no-card
  example: cnmon does not find the card
  example_zh: cnmon 检测不到板卡
  notebook: 02_check_device
  rank: complaint
  match: |
    (?:not|n't|cannot) (?:find|see|detect|list|show) (?:any |the |my |an? )?(?:MLU\w*|card)\b
    (?:检测不到|识别不到|找不到|看不到|没有检测到|未检测到|无法识别)\s?(?:板卡|MLU|加速卡|寒武纪)
  cause: The card is not on the bus, its driver is not loaded, or the container was not given it (inferred).
  fix:
  - 'Run lspci -d cabc: on the host. If it lists nothing, check the slot and the power.'
  - Run cnmon, and read dmesg. After a kernel update, install the driver again.
  - In a container, pass /dev/cambricon_dev0 and /dev/cambricon_ctl.
  cause_zh: 板卡没有出现在总线上、驱动没有加载，或者没有映射进容器（推断）。
  fix_zh:
  - 在宿主机上运行 lspci -d cabc:，没有输出就检查插槽和供电。
  - 运行 cnmon 并查看 dmesg。升级过内核的话，需要重装驱动。
  - 在容器里要映射 /dev/cambricon_dev0 和 /dev/cambricon_ctl。
- code: uncaught-exception
  example: 'Microsoft C++ exception: c10::Error at memory location 0x0000003E'
  notebook: 05_save_offline
  rank: complaint
  match: |
    (?:c10::\w*Error|torch::jit::\S+|Ort::Exception)\W{0,2}\s?(?:located )?(?:at memory location|位于内存位置)
    instance of '(?:c10::\w*Error|Ort::Exception)'
    有未经处理的异常
    Unhandled exception at 0x
    error loading the model
  cause: The C++ program stopped on an exception, and this text holds no reason that portbook knows.
  fix:
  - Catch std::exception around load and forward, print what(), and explain that text.
  - If loading fails, check that the file is a traced model and no checkpoint, and that libtorch is as new as the torch that wrote it.
  - If forward fails, check the input's shape, type and device. A model with several outputs needs toTuple() or toList(), not toTensor().
  - On Windows, link the libtorch of your build type, Debug or Release.
  cause_zh: C++ 程序因异常而终止，但这段文本里没有 portbook 能识别的原因。
  fix_zh:
  - 在 load 和 forward 外面捕获 std::exception，打印 what()，再把那段文字交给 explain。
  - 如果是加载失败，确认文件是追踪得到的模型而不是普通权重，且 libtorch 的版本不低于生成它的 torch。
  - 如果是 forward 失败，检查输入的形状、类型和设备。有多个输出的模型要用 toTuple() 或 toList()，不能用 toTensor()。
  - 在 Windows 上，libtorch 的 Debug 或 Release 版本要与工程一致。
- code: crashed
  example: Segmentation fault (core dumped)
  notebook: 05_save_offline
  rank: complaint
  match: |
    Segmentation fault
    \b(?:segfault|SIGSEGV|SIGFPE)\b
    Floating point exception
    compile\.py [^\n]{0,300}, with exit status -\d+
    exit code (?:139|-1073741819)
    Access violation (?:reading|writing)
    位置 0x\w+ 时发生访问冲突
    段错误
  cause: The program crashed without a message, so the log cannot say why. These are the common reasons in a port.
  fix:
  - A buffer is smaller than the tensor's shape and type, or was freed while from_blob still points at it.
  - A call failed earlier, such as loading the model or the photo, and its result was not checked.
  - The headers and the libraries are of different versions; ldd shows which are loaded.
  - For the line, run it under gdb, or Python with -X faulthandler.
  cause_zh: 程序没有留下报错就崩溃了，单凭日志无法判断原因。移植中常见的有以下几种。
  fix_zh:
  - 缓冲区比张量的形状和类型所需的小，或者 from_blob 还指向它时就被释放了。
  - 之前的某个调用（如加载模型或图片）已经失败，但没有检查返回值。
  - 头文件和库的版本不一致；用 ldd 可以看到实际加载的库。
  - 要定位到具体的行，请在 gdb 下运行，Python 则加 -X faulthandler。
