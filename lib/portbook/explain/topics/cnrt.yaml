title: CNRT, the board's runtime
title_zh: 板卡运行时 CNRT
notebook: 05_save_offline
entries:
- code: cnrt-invalid
  example: cnrtExtractFunction returned 632007
  returns: {632007: INVALID}
  cause: An argument or a card's number is invalid. From cnrtLoadModel or cnrtExtractFunction, the model file is (known).
  fix: Copy the .cambricon file again and compare the sizes, or compile it again. Give cnrtSetRuntimeContextDeviceId the card's number, not its handle.
  cause_zh: 参数或板卡编号无效。如果出自 cnrtLoadModel 或 cnrtExtractFunction，则是模型文件无效（已知）。
  fix_zh: 重新复制 .cambricon 文件并核对大小，或者重新编译。cnrtSetRuntimeContextDeviceId 要传板卡编号，不是句柄。
- code: mlu-memory
  example: cnrtMalloc returned 632008
  returns: {632008: NOMEM, 632019: NORES}
  cause: The host or the card has too little memory (known), or with 632019 too little of another resource (inferred).
  fix: Stop other programs on the card (cnmon lists them), free each buffer after use, or lower batch_size.
  cause_zh: 主机或板卡内存不足（已知）；632019 表示其他资源不足（推断）。
  fix_zh: 停掉板卡上的其他程序（可用 cnmon 查看），用完的缓冲区及时释放，或者减小 batch_size。
- code: no-card
  example: cnrtInit returned 632009
  returns: {632009: NODEV}
  match: |
    \[board-no-card\]
    runs on an MLU card and none was found
  cause: CNRT finds no MLU card, or none with that number (known).
  fix: Run cnmon, and load the driver if it lists none; in a container, pass /dev/cambricon_dev0 and /dev/cambricon_ctl. `python compile.py --mode offline` needs no card.
  cause_zh: CNRT 找不到 MLU 板卡，或者没有这个编号的板卡（已知）。
  fix_zh: 运行 cnmon，看不到板卡就先加载驱动；在容器里要映射 /dev/cambricon_dev0 和 /dev/cambricon_ctl。`python compile.py --mode offline` 不需要板卡。
- code: cnrt-cast
  example: cnrtCastDataType returned 632020
  match: |
    cnrt(?:CastDataType|TransOrderAndCast)[^\n]{0,200}(?:632020|CNRT_RET_ERR_UNSUPPORTED)
  cause: CNRT cannot cast between that pair of types (known).
  fix: Cast only among float32, float16 and uint8. Where the two types are equal, call cnrtTransDataOrder.
  cause_zh: CNRT 不支持这两种类型之间的转换（已知）。
  fix_zh: 只在 float32、float16 和 uint8 之间转换。两边类型相同时，改用 cnrtTransDataOrder。
- code: wrong-chip
  example: cnrtInitRuntimeContext returned 632020
  returns: {632020: UNSUPPORTED}
  cause: The offline model was compiled for another chip than this card (known).
  fix: Set the recipe's target, or set_core_version, to the card's chip, and compile again.
  cause_zh: 离线模型是为另一种芯片编译的，与这块板卡不符（已知）。
  fix_zh: 把 recipe 的 target（或 set_core_version）改成板卡的芯片型号，再重新编译。
- code: cnrt-no-function
  example: cnrtExtractFunction returned 632022
  returns: {632021: INVALID_POINTER, 632022: NO_EXIST}
  cause: The model or its function is null, or the model has no function of that name (known).
  fix: Check that cnrtLoadModel succeeded, and extract the name that the twins file lists, usually subnet0.
  cause_zh: 模型或函数是空指针，或者模型里没有这个名字的函数（已知）。
  fix_zh: 确认 cnrtLoadModel 已成功，并按 twins 文件里的名字提取函数，通常是 subnet0。
- code: cnrt-init
  example: cnrtInit returned 632024
  returns: {632024: INIT}
  cause: From cnrtInit, the driver's version does not fit, or CNRT_DEFAULT_DEVICE is wrong. Elsewhere, a context was used before cnrtInitRuntimeContext or changed after it (known).
  fix: Install the driver that belongs to this CNRT, and unset CNRT_DEFAULT_DEVICE. Set the context's device first, then initialise it, then make its queue.
  cause_zh: 如果出自 cnrtInit，是驱动版本不匹配或 CNRT_DEFAULT_DEVICE 设置有误；出自其他调用，则是在 cnrtInitRuntimeContext 之前使用了 context，或在之后又修改了它（已知）。
  fix_zh: 安装与 CNRT 配套的驱动，并清除 CNRT_DEFAULT_DEVICE。context 要先设置设备，再初始化，最后创建队列。
- code: cnrt-run-failed
  example: cnrtSyncQueue returned 632025
  returns: {632025: QUEUE}
  match: |
    MLU queue sync failed
    mlu unfinished
    CN_INVOKE_ERROR_\w+
    calling 'cnQueueSync' in CNDrv
  cause: Work that was queued earlier failed on the card, and that shows only at the sync (known). Common reasons are a buffer of the wrong size and an index out of range (inferred).
  fix: Pass device buffers of the sizes that the model reports, inputs first, with valid ids in them. Read dmesg. `python compile.py --mode layerwise` tries each layer.
  cause_zh: 之前提交到队列的任务在板卡上失败了，要到同步时才报出来（已知）。常见原因是缓冲区大小不对或下标越界（推断）。
  fix_zh: 按模型给出的大小分配设备缓冲区，先输入后输出，其中的 id 必须有效。查看 dmesg。`python compile.py --mode layerwise` 可以逐层排查。
- code: cnrt-driver
  example: cnrtInitRuntimeContext returned 632046
  returns: {632028: FUNC_CALL, 632046: CNDRV_FUNC_CALL, 632047: CNDEV_FUNC_CALL}
  cause: The driver failed, and printed its own message. 632046 also comes from timing with a notifier that was never placed (known).
  fix: Read that message above, and dmesg. Check with cnmon that the card is up, and that the driver belongs to this CNRT.
  cause_zh: 驱动调用失败，它自己另有一条报错。用没有放入队列的 notifier 计时也会得到 632046（已知）。
  fix_zh: 查看上方驱动的报错和 dmesg。用 cnmon 确认板卡正常，且驱动与 CNRT 版本配套。
- code: cnrt-started-twice
  example: cnrtInit returned 632030
  returns: {632030: INVALID_TYPE}
  cause: cnrtInit was called again, with other flags (known).
  fix: Call cnrtInit(0) everywhere in the program; 1 means the fake device.
  cause_zh: 再次调用了 cnrtInit，而且参数与上次不同（已知）。
  fix_zh: 程序里统一调用 cnrtInit(0)；参数 1 表示虚拟设备。
- code: cnrt-copy
  example: cnrtMemcpy returned 632036
  returns: {632036: MEMCPY}
  cause: A copy between the host and the card failed (known).
  fix: Check the direction, the order (destination first) and the byte count, and call cnrtSetCurrentDevice in this thread. Then read dmesg.
  cause_zh: 主机与板卡之间的数据拷贝失败（已知）。
  fix_zh: 检查拷贝方向、参数顺序（目标在前）和字节数，并在当前线程里调用 cnrtSetCurrentDevice。然后查看 dmesg。
- code: cnrt-too-old
  example: cnrtLoadModel returned 632043
  returns: {632043: KERNEL_VERSION_TOO_HIGH}
  cause: The model's kernels are newer than this runtime (known), so the board's CNRT is older than the SDK's (inferred).
  fix: Update the board's CNRT and driver, or compile with the SDK that matches them.
  cause_zh: 模型里的 kernel 比当前运行时新（已知），说明板卡上的 CNRT 比 SDK 的旧（推断）。
  fix_zh: 升级板卡上的 CNRT 和驱动，或者用与它们配套的 SDK 重新编译。
- code: cnrt-access
  example: cnrtInit returned 632012
  returns: {632012: ACCES}
  cause: Access to the card was denied (inferred).
  fix: Let this user read and write /dev/cambricon_*.
  cause_zh: 没有权限访问板卡（推断）。
  fix_zh: 给当前用户授予 /dev/cambricon_* 的读写权限。
- code: cnrt-busy
  example: cnrtInit returned 632014
  returns: {632006: NOT_READY, 632014: BUSY}
  cause: The card is busy, or its work is not finished yet (inferred).
  fix: Call cnrtSyncQueue before reading a result or a time. Stop other programs on the card (cnmon lists them), and try again.
  cause_zh: 板卡正忙，或者任务还没有完成（推断）。
  fix_zh: 读取结果或耗时之前先调用 cnrtSyncQueue。停掉板卡上的其他程序（可用 cnmon 查看）后重试。
- code: cnrt-damaged-model
  example: cnrtLoadModel returned 632023
  returns: {632023: BROKEN, 632037: ENCRYPT}
  cause: The model file is damaged or encrypted (inferred).
  fix: Copy the .cambricon file again and compare checksums, or compile it again.
  cause_zh: 模型文件已损坏或被加密（推断）。
  fix_zh: 重新复制 .cambricon 文件并核对校验和，或者重新编译。
- code: cnrt-refused
  example: cnrtInvokeRuntimeContext returned 632038
  returns: {632026: OUT_RANGE, 632031: INVALID_OP, 632035: RESHAPE, 632038: INVALID_DATADESC}
  cause: CNRT refused a size, a shape or an operation (inferred).
  fix: Take each count, shape and type from the loaded function, and build the program from the same offline folder as the model.
  cause_zh: CNRT 不接受某个大小、形状或操作（推断）。
  fix_zh: 个数、形状和类型都从已加载的函数里查询，并确保程序和模型出自同一个 offline 目录。
- code: cnrt-system
  example: cnrtSyncQueue returned 999991
  returns: {632010: IO, 632011: SYS, 632013: FAULT, 632015: TIMEOUT, 632029: UNHANDLED, 632032: MLU, 632034: NOTIFIER, 999991: UNKNOWN}
  cause: The system, the driver or the card failed, and CNRT does not say how (inferred). Some of these numbers differ between its versions (known).
  fix: Print cnrtGetErrorStr beside the number, read dmesg, and check the card with cnmon.
  cause_zh: 系统、驱动或板卡出错，但 CNRT 没有说明细节（推断）。其中一些错误码在不同版本里并不相同（已知）。
  fix_zh: 把 cnrtGetErrorStr 的文字和错误码一起打印出来，查看 dmesg，并用 cnmon 检查板卡。
- code: cnrt-api
  example: '''cnrtInit'' was not declared in this scope'
  match: |
    'cnrt\w+' (?:was not declared|does not name a type|has not been declared)
    undefined (?:reference to|symbol:) \W?cn(?:rt|ml|nl)[A-Z]\w+
  cause: libcnrt is not linked, or the code is for another generation of CNRT. The MLU220 and MLU270 use version 4, and the MLU370's has other names (known).
  fix: Build with -I$NEUWARE_HOME/include -L$NEUWARE_HOME/lib64 -lcnrt, from the toolkit of your chip.
  cause_zh: 没有链接 libcnrt，或者代码是为另一代 CNRT 写的。MLU220、MLU270 用第 4 版，MLU370 的接口名与之不同（已知）。
  fix_zh: 使用与芯片对应的工具包，编译时加上 -I$NEUWARE_HOME/include -L$NEUWARE_HOME/lib64 -lcnrt。
- code: cnrt-driver-version
  example: '[cnrtError] the driver version is too low'
  match: |
    (?:cnrt|cndrv|cndev|MLU)[^\n]{0,200}driver version[^\n]{0,80}(?:too low|too old|not match|mismatch|insufficient|incompatible|not compatible|lower than)
  cause: The card's driver does not belong to this toolkit (inferred).
  fix: Compare the version that cnmon shows with the toolkit's release notes. Upgrade the host's driver, or use an older container.
  cause_zh: 板卡驱动与当前工具包不配套（推断）。
  fix_zh: 把 cnmon 显示的版本与工具包的版本说明对照，升级宿主机的驱动，或换用较旧的容器。
- code: cnrt-fake-device
  example: CNRT_RET_WARNING_FAKE_DEVICE
  rank: warning
  match: |
    CNRT_RET_WARNING_FAKE_DEVICE
  cause: CNRT was started on the fake device, which computes nothing (known).
  fix: To run a model, call cnrtInit(0) on a machine with a card.
  cause_zh: CNRT 是以虚拟设备启动的，不会做任何计算（已知）。
  fix_zh: 要运行模型，请在有板卡的机器上调用 cnrtInit(0)。
- code: cnrt-failed
  example: '[cnrtError]'
  rank: general
  match: |
    \[cnrtError\][^\n]{0,120}
    \[board-cnrt\][^\n]{0,80}
    (?:CNRT|CNDRV) error[^\n]{0,80}
    CNRT_RET_ERR_\w+
  cause: A CNRT call failed, for a reason that portbook does not know.
  fix: Read CNRT's first message, and dmesg. Check with cnmon that the card is up, and that the driver, the toolkit and the model are of one release (inferred).
  cause_zh: 某个 CNRT 调用失败了，portbook 不知道具体原因。
  fix_zh: 查看 CNRT 的第一条报错和 dmesg。用 cnmon 确认板卡正常，并确认驱动、工具包和模型的版本配套（推断）。
