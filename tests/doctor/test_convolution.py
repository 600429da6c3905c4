import onnx

from ortwatch.doctor.examination import convolution_model


def test_the_trial_model_is_valid_onnx_with_a_convolution_and_a_product():
    model = onnx.load_model_from_string(convolution_model())
    onnx.checker.check_model(model, full_check=True)
    assert [node.op_type for node in model.graph.node] == ["Conv", "MatMul"] * 2
