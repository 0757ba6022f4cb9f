# The built-in demo: a small trained ResNet, with labelled samples and no download.
model: demo:shapes
target: mlu220
