"""ortwatch says whether a rebuilt image still runs its ONNX models on the GPU, with the same answers, as fast."""
