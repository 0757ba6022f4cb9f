from portbook import check, load, quantize, save, trace
from portbook.core.recipe import make_recipe
from portbook.graph import capture

recipe = make_recipe({"model": "demo:shapes", "target": "mlu220"})
model, _ = load.load_model(recipe)
calibration, evaluation, _ = load.load_samples(recipe, model)
check.rehearse(model, calibration, recipe.chip).or_stop()

graph = capture(model, calibration, target=recipe.chip)
check.check_operators(graph, recipe.chip)[1].or_stop()
print(quantize.check_samples(model, calibration, evaluation, recipe).or_stop())
result = quantize.quantize(graph, calibration, recipe)
port = quantize.make_port(graph, result)
score = quantize.evaluate(graph, port, evaluation, recipe.task)
quantize.judge(score, result, recipe).or_stop()

traced = trace.trace_model(model, calibration)
traced.findings.or_stop()
save.save_offline("offline", recipe, model, traced, port)
print(score, save.verify_offline("offline"))
