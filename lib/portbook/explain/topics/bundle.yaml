title: The bundle's compile.py and run_model
title_zh: portbook 生成的 compile.py 和 run_model
notebook: 05_save_offline
entries:
- code: bundle-mixed
  example: weights.pth does not fit model.py
  match: |
    weights\.pth has no scale or no weight for \S+
    has an unusable scale [^\n]{1,80} or mode
    The weight scale of \S+ does not fit its weights
    weights\.pth does not fit model\.py(?:\. Error\(s\) in loading[^\n]*(?:\n\t[^\n]*)*)?
  cause: weights.pth and model.py come from different saves, or one of them was edited.
  fix: Save again with `portbook run`, and copy the whole offline folder.
  cause_zh: weights.pth 和 model.py 不是同一次保存的，或者其中之一被改动过。
  fix_zh: 用 `portbook run` 重新保存，并复制整个 offline 目录。
- code: bundle-differs
  example: 'FAIL: The simulated outputs are off by [0.4]'
  match: |
    The (?:chip's outputs, in float,|host's outputs|simulated outputs) are off by
    is the first layer that departs from the saved model
    No conv or linear layer departs from the saved model
  cause: On the CPU, the bundle does not give the outputs that were saved with it. A file was changed, or this torch computes an operator differently. The card is not involved.
  fix: Copy the whole offline folder again. If `python compile.py --mode cpu` passes with portbook's own Python and not with this one, cut the model before the layer that it names.
  cause_zh: 在 CPU 上，这套文件给出的输出与保存时的不一致：某个文件被改动过，或者当前 torch 对某个算子的计算方式不同。与板卡无关。
  fix_zh: 重新复制整个 offline 目录。如果 `python compile.py --mode cpu` 在 portbook 的 Python 下通过、在当前环境下不通过，请在它指出的那一层之前切分模型。
- code: card-layer-differs
  example: 'FAIL: stem.conv is the first layer that departs from the simulation'
  match: |
    is the first layer that departs from the simulation
  cause: Given the same input, the card computes that layer differently from the simulation, by more than the 2% that the vendor accepts (known).
  fix: 'Set half_input: false, widen that layer with layer_bits, or cut the model before it (inferred).'
  cause_zh: 输入相同时，板卡对这一层的计算结果与模拟值的差距超过了厂商允许的 2%（已知）。
  fix_zh: '设置 half_input: false，用 layer_bits 提高这一层的位宽，或者在它之前切分模型（推断）。'
- code: card-differs
  example: 'FAIL: The card''s outputs, against the simulated ones, are off by [0.4]'
  match: |
    The card's outputs, against the simulated ones, are off by
  cause: Each conv and linear layer matches the simulation, and the outputs do not. So another operator, half precision or fusion is at fault (inferred).
  fix: 'Set half_input: false. Then rewrite the operators that notebook 2 calls unproven, or cut the model before them.'
  cause_zh: 每个卷积层和全连接层都与模拟值一致，最终输出却不一致，问题出在其他算子、半精度或算子融合上（推断）。
  fix_zh: '先设置 half_input: false。再改写第 2 个 notebook 标为 unproven 的算子，或者在它们之前切分模型。'
- code: no-offline-model
  example: The SDK wrote no model.cambricon
  rank: general
  match: |
    The SDK wrote no [^\n]{1,300}?\.(?:cambricon| Its messages above)
  cause: The SDK ran the model and wrote no file. It could not fuse the graph, or could not write there (inferred).
  fix: Read its messages above that line. Check that the folder can be written, and rewrite the operators that notebook 2 calls unproven.
  cause_zh: SDK 运行了模型，却没有生成文件：它没能融合计算图，或者无法写入该目录（推断）。
  fix_zh: 查看这一行上方 SDK 的输出。确认目录可写，并改写第 2 个 notebook 标为 unproven 的算子。
- code: twins-differ
  example: 'FAIL: The SDK wrote no twins file'
  match: |
    The SDK wrote no twins file
  cause: The SDK wrote an offline model without its .cambricon_twins description, which every published one has (known). So its shapes could not be checked, and it was renamed to .rejected.
  fix: Check that the disk has free space, and compile again. If it remains, take .rejected off the name, and let `run_model check` compare the shapes on the board.
  cause_zh: SDK 生成了离线模型，却没有生成 .cambricon_twins 描述文件，而公开的离线模型都带有它（已知）。因此无法核对形状，模型已被加上 .rejected 后缀。
  fix_zh: 确认磁盘空间足够后重新编译。仍然如此的话，去掉 .rejected 后缀，在板卡上用 `run_model check` 核对形状。
- code: twins-differ
  example: 'These stored tensors seem to have become inputs: scale'
  match: |
    These stored tensors seem to have become inputs
  cause: The SDK made extra inputs of stored tensors that the model adds to or multiplies with its activations (inferred).
  fix: 'Fold them into a conv or a BatchNorm, or cut the model before they are used. If portbook added them, set optimize: false.'
  cause_zh: 模型里与激活值相加或相乘的常量张量，被 SDK 变成了额外的输入（推断）。
  fix_zh: '把它们并入卷积或 BatchNorm，或者在用到它们之前切分模型。如果它们是 portbook 加入的，请设置 optimize: false。'
- code: twins-differ
  example: This SDK seems to have ignored firstconv
  match: |
    This SDK seems to have ignored firstconv
  cause: The offline model does not take four bytes a pixel, so this SDK did not apply firstconv (inferred).
  fix: 'Save with firstconv: false, and compile again.'
  cause_zh: 离线模型的输入不是每像素 4 个字节，说明这个 SDK 没有启用 firstconv（推断）。
  fix_zh: '设置 firstconv: false 重新保存，再重新编译。'
- code: twins-differ
  example: 'FAIL: The offline model''s outputs are [[1, 1, 1, 5]]; the manifest says [[1, 1, 1, 3]].'
  match: |
    The offline model's \w+ are [^\n]{1,2000}; the manifest says
  cause: The SDK compiled other inputs or outputs than portbook expects, so the board's code would misread them. The model was renamed to .rejected.
  fix: 'Do not deploy it. Save again with batch_size: 1, or cut the model where its tensors have four axes (inferred). failure.txt has the whole twins file.'
  cause_zh: SDK 编译出的输入或输出与 portbook 的预期不同，板卡上的代码会读错数据。模型已被加上 .rejected 后缀。
  fix_zh: '不要部署它。设置 batch_size: 1 重新保存，或者在张量为四维的位置切分模型（推断）。failure.txt 里有完整的 twins 文件。'
- code: twins-differ
  example: '''x'' is CNRT_FLOAT16 in the offline model, and float32 in the manifest.'
  rank: warning
  match: |
    is \S+ in the offline model, and \S+ in the manifest
  cause: The offline model has another type for that tensor than the manifest.
  fix: Set half_input to match, or convert the values in the board's program.
  cause_zh: 离线模型里这个张量的类型与 manifest 不同。
  fix_zh: 调整 half_input 使两者一致，或者在板卡上的程序里转换类型。
- code: bundle-mixed
  example: manifest.json is missing or damaged.
  match: |
    manifest\.json is missing or damaged
  cause: The offline folder was copied only in part.
  fix: Copy the whole offline folder again.
  cause_zh: offline 目录只复制了一部分。
  fix_zh: 重新复制整个 offline 目录。
- code: too-few-cores
  example: 'run_model: [board-too-few-cores]'
  match: |
    \[board-too-few-cores\]
  cause: The offline model needs more cores than the card has.
  fix: Lower the recipe's core_number, save, and compile again.
  cause_zh: 离线模型需要的核数超过了板卡的核数。
  fix_zh: 减小 recipe 的 core_number，重新保存并编译。
- code: no-offline-model
  example: 'run_model: [board-no-model]'
  match: |
    \[board-no-model\]
  cause: run_model cannot read model.cambricon.
  fix: Make it with `python compile.py --mode offline` in the SDK and copy it to the board, or name it with --model.
  cause_zh: run_model 读不到 model.cambricon。
  fix_zh: 在 SDK 里用 `python compile.py --mode offline` 生成它并复制到板卡上，或者用 --model 指定路径。
- code: split-model
  example: 'run_model: [board-split-model]'
  match: |
    \[board-split-model\]
    The offline model has \S+ functions, not one
    The offline model lacks a first or last operator
  cause: The offline model is not the whole model in one function, so an operator was left to the CPU (inferred).
  fix: Rewrite the operators that notebook 2 calls unproven, or cut before them.
  cause_zh: 离线模型不是包含整个模型的单个函数，说明有算子留在了 CPU 上（推断）。
  fix_zh: 改写第 2 个 notebook 标为 unproven 的算子，或者在它们之前切分模型。
- code: other-offline-model
  example: 'run_model: [board-other-model]'
  match: |
    \[board-other-model\]
  cause: The offline model's tensors differ in number, shape or type from the manifest's, so it and the program come from different saves.
  fix: Compile model.cambricon and build board/ from the same offline folder.
  cause_zh: 离线模型的张量个数、形状或类型与 manifest 不符，说明模型和程序不是同一次保存的。
  fix_zh: 用同一个 offline 目录编译 model.cambricon 和 board/。
- code: padded-tensor
  example: 'run_model: [board-padded-tensor]'
  match: |
    \[board-padded-tensor\]
  cause: CNRT's buffer for a tensor has another size than its shape and type give, so it is padded in an unknown way.
  fix: 'Try batch_size: 1, or the other value of half_input (inferred).'
  cause_zh: CNRT 给某个张量的缓冲区大小与按形状和类型算出的不同，说明其中有未知方式的填充。
  fix_zh: '试试 batch_size: 1，或者切换 half_input（推断）。'
- code: card-differs
  example: 'run_model: [board-check-failed]'
  match: |
    \[board-check-failed\]
  cause: On raw test vectors the card's outputs differ from the simulated ones, so the offline model is at fault, and not the preprocessing or decoding.
  fix: Compile model.cambricon again from this bundle. If it still fails, `python compile.py --mode layerwise` on a card names the first layer that differs.
  cause_zh: 对原始测试向量，板卡的输出与模拟值不一致，所以问题在离线模型，而不在预处理或解码。
  fix_zh: 用这套文件重新编译 model.cambricon。仍然失败的话，在板卡上运行 `python compile.py --mode layerwise`，它会指出第一个出现偏差的层。
- code: own-decode-differs
  example: 'run_model: [board-own-decode]'
  match: |
    \[board-own-decode\]
  cause: Your function in board/src/own_decode.cpp gives another answer than Python does, or asks for an output that the model does not have. The card is not the cause.
  fix: Compare it with host.py and with your decode. manifest.json lists the names of the outputs under chip_outputs.
  cause_zh: 你在 board/src/own_decode.cpp 中写的函数给出的结果与 Python 不同，或者用了模型没有的输出名。问题不在板卡。
  fix_zh: 对照 host.py 和你的 decode 检查。输出的名字列在 manifest.json 的 chip_outputs 中。
- code: bad-board-inputs
  example: 'run_model: [board-bad-inputs]'
  match: |
    \[board-bad-inputs\]
  cause: The input files are missing, cut off, or for another bundle than the program is.
  fix: Run `portbook measure RUN`, copy all of RUN/board-inputs, and use the program and the model from RUN/offline.
  cause_zh: 输入文件缺失、不完整，或者与程序不是同一次保存的。
  fix_zh: 运行 `portbook measure RUN`，完整复制 RUN/board-inputs，并使用 RUN/offline 中的程序和模型。
- code: bad-vectors
  example: 'run_model: [board-bad-vectors]'
  match: |
    \[board-bad-vectors\]
  cause: The test vectors are missing, cut off, or from another save.
  fix: Copy offline/board/vectors again, or name that folder with --vectors.
  cause_zh: 测试向量缺失、不完整，或者来自另一次保存。
  fix_zh: 重新复制 offline/board/vectors，或者用 --vectors 指定该目录。
- code: bad-photo
  example: 'run_model: [board-bad-photo]'
  match: |
    \[board-bad-photo\]
  cause: The photo is missing, cut off, too large, or no binary 8-bit PPM or PGM.
  fix: Convert it again, with `convert photo.jpg -auto-orient -depth 8 photo.ppm`.
  cause_zh: 图片不存在、不完整、太大，或者不是二进制的 8 位 PPM、PGM 格式。
  fix_zh: 用 `convert photo.jpg -auto-orient -depth 8 photo.ppm` 重新转换。
- code: no-photo-input
  example: 'run_model: [board-no-photos]'
  match: |
    \[board-no-photos\]
  cause: This model's input is not an 8-bit photo that portbook preprocessed, so run_model cannot make it.
  fix: Use `run_model check` and `run_model bench`. In your own program, fill the inputs with Tensor::write_nchw.
  cause_zh: 这个模型的输入不是由 portbook 预处理的 8 位图片，run_model 无法生成它。
  fix_zh: 请使用 `run_model check` 和 `run_model bench`。在自己的程序里，用 Tensor::write_nchw 填入输入。
- code: cannot-write
  example: 'run_model: [board-cannot-write]'
  match: |
    \[board-cannot-write\]
  cause: run_model cannot write a mask or an output.
  fix: Name a folder that exists and has free space with --out.
  cause_zh: run_model 无法写出掩码或输出文件。
  fix_zh: 用 --out 指定一个已存在且空间足够的目录。
- code: host-memory
  example: 'run_model: [board-no-memory]'
  match: |
    \[board-no-memory\]
  cause: The board's host ran out of memory.
  fix: Close other programs, use a smaller photo, or lower batch_size.
  cause_zh: 板卡所在的主机内存不足。
  fix_zh: 关闭其他程序，换用较小的图片，或者减小 batch_size。
- code: board-usage
  example: 'run_model: [board-usage]'
  match: |
    \[board-usage\]
  cause: run_model, or one of its functions, was called with arguments that it does not take.
  fix: See `run_model --help`, and board/README.md.
  cause_zh: 调用 run_model 或它的某个函数时，参数不对。
  fix_zh: 请查看 `run_model --help` 和 board/README.md。
