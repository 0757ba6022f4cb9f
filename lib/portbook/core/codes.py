"""The codes of docs/findings.md, by what the recipe's `accept` can do about them."""

# Errors that leave a model to save. Its files are wrong in the way that the error states.
ACCEPTABLE = """
    no-checkpoint noise-samples several-weights missing-weights unused-weights edited-block
    other-activation plain-attribute fixed-device discarded-to host-read cached-state gpu-failed
    pixel-range channel-order range-mismatch identical-samples odd-detections half-overflow
    float-fails lost-detections tolerance-missed not-finite metric-reversed faint-output class-lost
    task-needed value-branch frozen-value frozen-loop frozen-shape frozen-batch trace-unmovable
    library-operator batch-differs fixed-batch cpp-failed board-differs predict-differs
""".split()
# These are never errors, so to accept one changes nothing.
MILD = """
    out-of-date unused-key code-page checkpoint-loaded stock-forward spare-outputs trained-anchors
    training-mode held-out batch-labels labels-read unlabelled-samples untested-torch no-sdk no-card
    rehearsed rehearsal-differs batch-statistics rehearsal-stopped rewritten host-tail own-host-code
    one-shape past-limit unproven-operator stored-operand stays-float unreached-layer no-layers
    few-samples label-range shared-scale not-measured half-loss class-unseen own-quantization
    firstconv reused judged-by-decibels baked-device tensor-constant dict-output tracer-warnings
    file-left-out not-verified format-version reloaded not-saved ready-to-compile compiled measured
    simulation-differs speedup no-speedup half-passes cpp-ran board-built board-not-built baseline
    predicted ran-on-gpu cpp-ran-on-gpu
""".split()
