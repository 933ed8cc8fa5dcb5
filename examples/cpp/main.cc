// Registers the plugin, runs a model on a float32 input of the given shape, and prints its outputs.
//
//   run_model LIBRARY MODEL SIZE... < input.bin
#include <onnxruntime_cxx_api.h>

#include <iostream>
#include <string>
#include <vector>

namespace {

template <class T>
void Print(const Ort::Value& tensor) {
  const size_t count = tensor.GetTensorTypeAndShapeInfo().GetElementCount();
  for (size_t i = 0; i < count; ++i) std::cout << ' ' << tensor.GetTensorData<T>()[i];
}

void Run(const char* library, const char* model, const std::vector<int64_t>& shape) {
  Ort::Env env;
  Ort::SessionOptions options;
  options.RegisterCustomOpsLibrary(library);  // All that the plugin needs.
  Ort::Session session(env, model, options);

  Ort::AllocatorWithDefaultOptions allocator;
  Ort::Value input = Ort::Value::CreateTensor<float>(allocator, shape.data(), shape.size());
  const size_t bytes = sizeof(float) * input.GetTensorTypeAndShapeInfo().GetElementCount();
  if (!std::cin.read(static_cast<char*>(input.GetTensorMutableRawData()), bytes)) {
    throw std::runtime_error("the standard input is shorter than the shape needs");
  }

  Ort::IoBinding binding(session);
  binding.BindInput(session.GetInputNameAllocated(0, allocator).get(), input);
  for (size_t i = 0; i < session.GetOutputCount(); ++i) {
    binding.BindOutput(session.GetOutputNameAllocated(i, allocator).get(), allocator.GetInfo());
  }
  session.Run(Ort::RunOptions(), binding);

  const std::vector<Ort::Value> outputs = binding.GetOutputValues();
  for (size_t i = 0; i < outputs.size(); ++i) {
    std::cout << binding.GetOutputNames()[i];
    const auto type = outputs[i].GetTensorTypeAndShapeInfo().GetElementType();
    if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT) Print<float>(outputs[i]);
    if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64) Print<int64_t>(outputs[i]);
    std::cout << '\n';
  }
}

}  // namespace

int main(int count, char** arguments) try {
  if (count < 4) throw std::runtime_error("expected LIBRARY MODEL SIZE... < input.bin");
  std::vector<int64_t> shape;
  for (int i = 3; i < count; ++i) shape.push_back(std::stoll(arguments[i]));
  Run(arguments[1], arguments[2], shape);
} catch (const std::exception& error) {
  std::cerr << "Error: " << error.what() << '\n';
  return 1;
}
