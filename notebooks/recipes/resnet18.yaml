# A pretrained ResNet-18 from the Hugging Face hub. Give it a folder of 200 or more everyday photos:
#   portbook run resnet18.yaml -p calibration photos/
# With no photos, every check runs on noise, and the run ends with an error and saves nothing.
model: timm:resnet18.a1_in1k
input_shape: [1, 3, 224, 224]
mean: [0.485, 0.456, 0.406]
std: [0.229, 0.224, 0.225]
task: classification
target: mlu220
