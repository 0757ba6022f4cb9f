# Operators in a fused CNML model (MLU220 and MLU270), by their PyTorch names.
# Any operator that is not listed is unproven: no public evidence says either way.

# Known: seen in real offline models that compiled to one function.
proven: [
  add, batch_norm, cat, contiguous, conv2d, div, hardtanh, leaky_relu, linear, max_pool2d, mul,
  permute, prelu, relu, relu6, sigmoid, slice, softmax, upsample_nearest2d, view
]

# Inferred: the SDK declares a kernel, or its manual or a published port uses the operator.
likely: [
  __and__, __iand__, __or__, abs, adaptive_avg_pool2d, avg_pool1d, avg_pool2d, avg_pool3d, bmm,
  chunk, clamp, clone, constant_pad_nd, conv3d, conv_transpose2d, conv_transpose3d, cos, dropout,
  elu, embedding, eq, erf, exp, expand, feature_dropout, flatten, floor, gru, gt, instance_norm,
  layer_norm, le, log, log_softmax, lstm, lt, max, max_pool1d, max_pool2d_with_indices, max_pool3d,
  max_unpool2d, mean, min, mm, narrow, native_layer_norm, ne, pow, reciprocal, reshape, rsqrt,
  scatter, select, sign, sin, softplus, split, sqrt, squeeze, stack, std, sub, sum, tanh, threshold,
  to, topk, transpose, tril, unsqueeze, upsample_bilinear2d, zeros_like
]

# Known to be missing from torch 1.3, or inferred to need the host.
unsupported: [
  _local_scalar_dense, channel_shuffle, copy_, equal, hardsigmoid, hardswish, index_put_, item,
  masked_select, maximum, minimum, mish, nms, nonzero, pixel_unshuffle, rms_norm,
  scaled_dot_product_attention, silu, unique
]
