//===- Arguments.cpp - Python objects as arguments ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A library with DLPack's C exchange table, such as PyTorch, is read without
// running any Python. Everything else goes through truchet._arrays.export.
//
//===----------------------------------------------------------------------===//

#include "Arguments.h"
#include "truchet/Bundle/Queries.h"
#include "truchet/Command/HostArgument.h"

#include <nanobind/ndarray.h>

namespace nb = nanobind;
using namespace truchet;
using namespace truchet::python;
using bundle::DataType;
using llvm::StringRef;
using llvm::Twine;
using nb::dlpack::dltensor;

namespace {

/// DLPackExchangeAPI of DLPack 1, which nanobind does not declare.
struct ExchangeTable {
  uint32_t major;
  uint32_t minor;
  const ExchangeTable *previous;
  void *managedTensorCalls[3];
  int (*borrowTensor)(void *object, dltensor *tensor);
  int (*getCurrentStream)(int32_t deviceType, int32_t ordinal, void **stream);
};

} // namespace

[[noreturn]] static void refuse(const char *type, StringRef name,
                                const Twine &reason) {
  raise(type, ("argument '" + name + "' " + reason).str());
}

nb::handle python::getFromArrays(const char *name) {
  return nb::getattr(nb::module_::import_("truchet._arrays"), name).release();
}

static const ExchangeTable *findExchangeTable(nb::handle type) {
  // Calls nearly always repeat one type, which is kept alive to stay unique.
  static nb::handle knownType;
  static const ExchangeTable *knownTable = nullptr;
  if (type.is(knownType))
    return knownTable;
  constexpr const char *capsuleName = "dlpack_exchange_api";
  nb::object capsule =
      nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (!PyCapsule_IsValid(capsule.ptr(), capsuleName))
    return nullptr;
  const auto *table = static_cast<const ExchangeTable *>(
      PyCapsule_GetPointer(capsule.ptr(), capsuleName));
  while (table && table->major != 1)
    table = table->previous;
  if (!table || !table->borrowTensor)
    return nullptr;
  knownTable = table;
  std::exchange(knownType, type.inc_ref()).dec_ref();
  return table;
}

static std::optional<DataType> getDataType(nb::dlpack::dtype type) {
  // DLPack's kDLInt, kDLFloat, kDLBfloat, kDLFloat8_e4m3fn and kDLFloat8_e5m2.
  static constexpr std::tuple<uint8_t, uint8_t, DataType> types[] = {
      {4, 16, DataType::BF16}, {2, 16, DataType::F16},  {2, 32, DataType::F32},
      {2, 64, DataType::F64},  {10, 8, DataType::E4M3}, {12, 8, DataType::E5M2},
      {0, 8, DataType::I8},    {0, 16, DataType::I16},  {0, 32, DataType::I32},
      {0, 64, DataType::I64}};
  for (auto [code, bits, dataType] : types)
    if (type.code == code && type.bits == bits && type.lanes == 1)
      return dataType;
  return std::nullopt;
}

[[noreturn]] static void refuseType(nb::handle object, StringRef name) {
  nb::str type(nb::getattr(object, "dtype", nb::str("of its own")));
  refuse("TypeError", name,
         Twine("has the dtype ") + type.c_str() +
             ", but must have f16, bf16, f32, f64, e4m3, e5m2 or a signed "
             "integer type");
}

/// Fills in `argument`, and returns the tensor's device.
static int describe(const dltensor &tensor, nb::handle object, StringRef name,
                    runtime::Argument &argument) {
  std::optional<DataType> type = getDataType(tensor.dtype);
  if (!type)
    refuseType(object, name);
  argument.type = *type;
  argument.isTensor = true;
  argument.bits = reinterpret_cast<uintptr_t>(tensor.data) + tensor.byte_offset;
  argument.shape.assign(tensor.shape, tensor.shape + tensor.ndim);
  argument.strides.resize(tensor.ndim);
  for (int64_t mode = tensor.ndim, dense = 1; mode--;
       dense *= tensor.shape[mode])
    argument.strides[mode] = tensor.strides ? tensor.strides[mode] : dense;

  switch (tensor.device.device_type) {
  case nb::device::cpu::value:
  case nb::device::cuda_host::value:
    return Arguments::onHost;
  case nb::device::cuda::value:
  case nb::device::cuda_managed::value:
    return tensor.device.device_id;
  default:
    nb::str device(nb::getattr(object, "device", nb::str("unknown")));
    refuse("ValueError", name,
           Twine("is on the device ") + device.c_str() +
               ", but must be on a CUDA GPU or the CPU");
  }
}

bool Arguments::place(nb::handle tensor, StringRef name, int ordinal) {
  if (!firstTensor) {
    firstTensor = tensor;
    firstName = name;
    device = ordinal;
    return true;
  }
  auto spell = [](int place) {
    return place == onHost ? "the CPU" : "cuda:" + std::to_string(place);
  };
  if (ordinal != device)
    refuse("ValueError", name,
           "is on " + spell(ordinal) + ", but '" + firstName + "' is on " +
               spell(device) + "; all tensors must be on one device");
  return false;
}

[[noreturn]] static void refuseWithCause(StringRef name) {
  nb::python_error cause;
  nb::str reason(cause.value());
  refuse("ValueError", name,
         "must be a dense tensor on a CUDA GPU or the CPU: " +
             StringRef(reason.c_str()).split('\n').first);
}

bool Arguments::tryExchange(nb::handle object, StringRef name) {
  const ExchangeTable *table = findExchangeTable(object.type());
  if (!table)
    return false;
  dltensor tensor;
  if (table->borrowTensor(object.ptr(), &tensor))
    refuseWithCause(name);
  int ordinal = describe(tensor, object, name, arguments.emplace_back());
  if (place(object, name, ordinal) && ordinal != onHost) {
    void *current = nullptr;
    if (table->getCurrentStream(nb::device::cuda::value, ordinal, &current))
      throw nb::python_error();
    stream = static_cast<CUstream>(current);
  }
  return true;
}

void Arguments::addNumber(nb::handle number, StringRef name,
                          std::optional<DataType> scalarType) {
  bool isReal = PyFloat_Check(number.ptr());
  DataType type = scalarType.value_or(isReal ? DataType::F32 : DataType::I32);
  if (!isInteger(type)) {
    arguments.push_back(
        runtime::Argument::fromReal(double(nb::float_(number)), type));
    return;
  }
  if (isReal)
    refuse("TypeError", name,
           "is a float, but must be an integer of type " + getName(type));
  int overflow = 0;
  int64_t value = PyLong_AsLongLongAndOverflow(number.ptr(), &overflow);
  std::optional<runtime::Argument> argument =
      runtime::Argument::fromInteger(value, type);
  if (overflow || !argument)
    refuse("ValueError", name,
           Twine("is ") + nb::repr(number).c_str() + ", but must fit in " +
               getName(type) +
               (scalarType ? "" : "; annotate the parameter with tr.i64"));
  arguments.push_back(*argument);
}

void Arguments::addExported(nb::handle object, StringRef name,
                            std::optional<DataType> scalarType) {
  static nb::handle exportValue;
  if (!exportValue)
    exportValue = getFromArrays("export");
  nb::object exported = exportValue(object, toText(name));
  if (!nb::isinstance<nb::tuple>(exported))
    return addNumber(exported, name, scalarType);

  runtime::Argument &argument = arguments.emplace_back();
  if (nb::len(exported) == 2) {
    // The capsule is left unconsumed, so it frees the tensor when it goes.
    nb::handle capsule = capsules.emplace_back(exported[0]);
    auto *tensor = static_cast<dltensor *>(
        PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
    if (!tensor)
      refuseWithCause(name);
    if (place(object, name, describe(*tensor, object, name, argument)))
      stream = reinterpret_cast<CUstream>(nb::cast<uintptr_t>(exported[1]));
    return;
  }

  std::optional<DataType> type =
      bundle::parseDataType(nb::cast<const char *>(exported[0]));
  if (!type)
    refuseType(object, name);
  argument.type = *type;
  argument.isTensor = true;
  argument.bits = nb::cast<uintptr_t>(exported[1]);
  argument.isReadOnly = nb::cast<bool>(exported[2]);
  for (nb::handle extent : exported[3])
    argument.shape.push_back(nb::cast<int64_t>(extent));
  for (nb::handle stride : exported[4])
    argument.strides.push_back(nb::cast<int64_t>(stride));
  place(object, name, onHost);
}

void Arguments::add(nb::handle object, StringRef name,
                    std::optional<DataType> scalarType) {
  if (PyLong_Check(object.ptr()) || PyFloat_CheckExact(object.ptr()))
    return addNumber(object, name, scalarType);
  if (tryExchange(object, name))
    return;
  command::HostArgument *example = nullptr;
  if (object.is_none() || !nb::try_cast(object, example, /*convert=*/false))
    return addExported(object, name, scalarType);

  if (loadExamples)
    if (llvm::Error error = example->load())
      raise("ValueError", toString(std::move(error)));
  arguments.push_back(unwrap(example->get(scalarType)));
  if (arguments.back().isTensor)
    place(object, name, onHost);
}

void Arguments::addWorkspace() {
  static nb::handle variable;
  if (!variable)
    variable = getFromArrays("_workspace");
  PyObject *tensor = nullptr;
  if (PyContextVar_Get(variable.ptr(), Py_None, &tensor))
    throw nb::python_error();
  workspaceOwner = nb::steal(tensor);
  if (workspaceOwner.is_none())
    return;
  add(workspaceOwner, "workspace", std::nullopt);
  workspace = arguments.pop_back_val();
}
