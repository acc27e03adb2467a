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

#include <algorithm>

namespace nb = nanobind;
using namespace truchet;
using namespace truchet::python;
using llvm::StringRef;
using llvm::Twine;
using nb::dlpack::dltensor;

namespace {

/// DLManagedTensorVersioned, which nanobind does not declare.
struct ManagedTensor {
  static constexpr uint64_t readOnlyFlag = 1;
  static constexpr uint64_t copiedFlag = 2;
  static constexpr uint64_t paddedFlag = 4;

  uint32_t major;
  uint32_t minor;
  void *context;
  void (*deleter)(ManagedTensor *self);
  uint64_t flags;
  dltensor tensor;
};

/// DLPackExchangeAPI of DLPack 1, likewise.
struct ExchangeTable {
  uint32_t major;
  uint32_t minor;
  const ExchangeTable *previous;
  void *allocateTensor;
  int (*exportTensor)(void *object, ManagedTensor **tensor);
  void *importTensor;
  int (*borrowTensor)(void *object, dltensor *tensor);
  int (*getCurrentStream)(int32_t deviceType, int32_t ordinal, void **stream);
};

/// How the tensors of one type are read.
struct Exchange {
  const ExchangeTable *table = nullptr;
  /// PyTorch's `is_neg`. Null for another library.
  nb::handle isNegated;
};

} // namespace

[[noreturn]] static void refuse(const char *type, StringRef name,
                                const Twine &reason) {
  raise(type, ("argument '" + name + "' " + reason).str());
}

nb::handle python::getFromArrays(const char *name) {
  return nb::getattr(nb::module_::import_("truchet._arrays"), name).release();
}

static Exchange findExchange(nb::handle type) {
  // Calls nearly always repeat one type, which is kept alive to stay unique.
  static nb::handle knownType;
  static Exchange known;
  if (type.is(knownType))
    return known;
  static nb::handle tableName =
      PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  static nb::handle isNegatedName = PyUnicode_InternFromString("is_neg");
  constexpr const char *capsuleName = "dlpack_exchange_api";
  nb::object capsule = nb::getattr(type, tableName, nb::none());
  if (!PyCapsule_IsValid(capsule.ptr(), capsuleName))
    return {};
  const auto *table = static_cast<const ExchangeTable *>(
      PyCapsule_GetPointer(capsule.ptr(), capsuleName));
  while (table && table->major != 1)
    table = table->previous;
  if (!table)
    return {};
  Exchange found{table,
                 nb::getattr(type, isNegatedName, nb::handle()).release()};
  nb::object oldMethod = nb::steal(std::exchange(known, found).isNegated);
  nb::object oldType = nb::steal(std::exchange(knownType, type.inc_ref()));
  return found;
}

static std::optional<DataType> getDataType(nb::dlpack::dtype type) {
  for (const DataTypeInfo &info : getDataTypes())
    if (type.code == info.dlpackCode && type.bits == info.bits &&
        (type.lanes == 1 || type.lanes * type.bits == CHAR_BIT))
      return info.type;
  return std::nullopt;
}

[[noreturn]] static void refuseType(nb::handle object, StringRef name) {
  nb::str type(nb::getattr(object, "dtype", nb::str("of its own")));
  refuse("TypeError", name,
         Twine("has the dtype ") + type.c_str() + ", but must have one of " +
             listDataTypes());
}

/// Makes a tensor of bytes, each a pair along its contiguous mode, count
/// elements.
static void countElements(runtime::Argument &tensor, StringRef name) {
  std::optional<unsigned> contiguous = tensor.getUnitStrideMode();
  if (!contiguous)
    refuse("ValueError", name,
           "holds pairs of " + getName(tensor.type) +
               ", so it must have a mode of stride 1, along which they lie");
  int64_t perByte = getElementsIn(1, getBits(tensor.type));
  for (int64_t &stride : tensor.strides)
    stride *= perByte;
  tensor.shape[*contiguous] *= perByte;
  tensor.strides[*contiguous] = 1;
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
  if (tensor.dtype.lanes != 1)
    countElements(argument, name);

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

void Arguments::place(nb::handle tensor, StringRef name, int ordinal) {
  if (!firstTensor) {
    firstTensor = tensor;
    firstName = name;
    device = ordinal;
    return;
  }
  auto spell = [](int place) {
    return place == onHost ? "the CPU" : "cuda:" + std::to_string(place);
  };
  if (ordinal != device)
    refuse("ValueError", name,
           "is on " + spell(ordinal) + ", but '" + firstName + "' is on " +
               spell(device) + "; all tensors must be on one device");
}

void Arguments::addStream(std::optional<CUstream> current, StringRef name) {
  if (current == CU_STREAM_LEGACY)
    current = CUstream();
  if (!std::exchange(hasStream, true))
    stream = current.value_or(nullptr);
  if (current != stream)
    foreignTensors.push_back({name, current});
}

CUstream Arguments::getWaitingStream() const {
  // DLPack has no stream 0.
  if (!stream)
    return CU_STREAM_LEGACY;
  // A graph may not wait for work outside it. DLPack's -1 asks for no wait, but
  // JAX takes it for a stream's address.
  const cuda::Driver &driver = unwrap(cuda::loadSystemDriver(), "RuntimeError");
  return runtime::isCapturing(driver, stream) ? CU_STREAM_LEGACY : stream;
}

void Arguments::addDlpack(const dltensor &tensor, uint64_t flags,
                          nb::handle object, StringRef name) {
  runtime::Argument &argument = arguments.emplace_back();
  place(object, name, describe(tensor, object, name, argument));
  if (flags & ManagedTensor::paddedFlag && getBits(argument.type) < CHAR_BIT)
    refuse("TypeError", name,
           "gives each element a byte, but must pack two in one");
  // What is written to a copy never reaches its owner.
  argument.isReadOnly =
      flags & (ManagedTensor::readOnlyFlag | ManagedTensor::copiedFlag);
}

[[noreturn]] static void refuseWithCause(StringRef name) {
  nb::python_error cause;
  nb::str reason(cause.value());
  refuse("ValueError", name,
         "must be a dense tensor on a CUDA GPU or the CPU: " +
             StringRef(reason.c_str()).split('\n').first);
}

static void checkVersion(const ManagedTensor &managed, StringRef name) {
  if (managed.major != 1)
    refuse("ValueError", name,
           "is shared by DLPack " + Twine(managed.major) +
               ", but must be shared by DLPack 0 or 1");
}

static void releaseTensor(void *tensor) noexcept {
  if (auto *managed = static_cast<ManagedTensor *>(tensor); managed->deleter)
    managed->deleter(managed);
}

/// DLPack cannot say that the values are the negatives of those in memory.
static void checkSign(nb::handle isNegated, nb::handle object, StringRef name) {
  nb::object answer = isNegated(object);
  if (answer.is(Py_True))
    refuse("ValueError", name,
           "has PyTorch's negation bit, but its memory must hold its values; "
           "call resolve_neg() on it");
}

bool Arguments::tryExchange(nb::handle object, StringRef name) {
  auto [table, isNegated] = findExchange(object.type());
  if (!table)
    return false;
  if (isNegated)
    checkSign(isNegated, object, name);
  // Borrowing is faster but gives no flags. PyTorch sets none.
  if (isNegated && table->borrowTensor) {
    dltensor tensor;
    if (table->borrowTensor(object.ptr(), &tensor))
      refuseWithCause(name);
    addDlpack(tensor, /*flags=*/0, object, name);
  } else {
    ManagedTensor *managed = nullptr;
    if (table->exportTensor(object.ptr(), &managed))
      refuseWithCause(name);
    capsules.push_back(nb::capsule(managed, releaseTensor));
    checkVersion(*managed, name);
    addDlpack(managed->tensor, managed->flags, object, name);
  }
  if (device != onHost && std::exchange(askedTable, table) != table) {
    void *current = nullptr;
    if (table->getCurrentStream(nb::device::cuda::value, device, &current))
      throw nb::python_error();
    addStream(static_cast<CUstream>(current), name);
  }
  return true;
}

void Arguments::addNumber(nb::handle number, StringRef name,
                          std::optional<DataType> scalarType) {
  bool isReal = PyFloat_Check(number.ptr());
  DataType type = scalarType.value_or(isReal ? DataType::F32 : DataType::I32);
  if (!isInteger(type)) {
    // A large integer would be rounded twice on the way through a double.
    int64_t whole = 0;
    bool isWhole = !isReal && nb::try_cast(number, whole, /*convert=*/false);
    arguments.push_back(isWhole ? *runtime::Argument::fromInteger(whole, type)
                                : runtime::Argument::fromReal(
                                      double(nb::float_(number)), type));
    return;
  }
  if (isReal)
    refuse("TypeError", name,
           "is a float, but must be an integer of type " + getName(type));
  int overflow = 0;
  int64_t value = PyLong_AsLongLongAndOverflow(number.ptr(), &overflow);
  if (uint64_t large = 0;
      overflow && type == DataType::U64 && nb::try_cast(number, large))
    return arguments.push_back({.type = type, .bits = large});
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
  nb::object exported = exportValue(
      object, toText(name), reinterpret_cast<uintptr_t>(getWaitingStream()));
  if (!nb::isinstance<nb::tuple>(exported))
    return addNumber(exported, name, scalarType);

  if (nb::len(exported) == 2) {
    // The capsule is left unconsumed, so it frees the tensor when it goes.
    PyObject *capsule = capsules.emplace_back(exported[0]).ptr();
    constexpr const char *versionedName = "dltensor_versioned";
    if (PyCapsule_IsValid(capsule, versionedName)) {
      auto *managed = static_cast<ManagedTensor *>(
          PyCapsule_GetPointer(capsule, versionedName));
      checkVersion(*managed, name);
      addDlpack(managed->tensor, managed->flags, object, name);
    } else if (void *tensor = PyCapsule_GetPointer(capsule, "dltensor")) {
      addDlpack(*static_cast<dltensor *>(tensor), /*flags=*/0, object, name);
    } else {
      refuseWithCause(name);
    }
    if (device == onHost)
      return;
    std::optional<CUstream> current;
    if (nb::object known = exported[1]; !known.is_none())
      current = reinterpret_cast<CUstream>(nb::cast<uintptr_t>(known));
    return addStream(current, name);
  }

  runtime::Argument &argument = arguments.emplace_back();
  StringRef typeName = nb::cast<const char *>(exported[0]);
  bool holdsPairs = typeName.consume_back("x2");
  std::optional<DataType> type = parseDataType(typeName);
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
  if (holdsPairs)
    countElements(argument, name);
  place(object, name, onHost);
}

void Arguments::add(nb::handle object, StringRef name,
                    std::optional<DataType> scalarType) {
  if (PyLong_Check(object.ptr()) || PyFloat_CheckExact(object.ptr()))
    return addNumber(object, name, scalarType);
  static nb::handle transposedType = nb::type<Transposed>();
  if (object.type().is(transposedType)) {
    add(nb::cast<Transposed &>(object).matrix, name, scalarType);
    runtime::Argument &matrix = arguments.back();
    std::ranges::reverse(matrix.shape);
    std::ranges::reverse(matrix.strides);
    return;
  }
  static nb::handle stridedType = nb::type<Strided>();
  if (object.type().is(stridedType)) {
    const auto &view = nb::cast<const Strided &>(object);
    add(view.tensor, name, scalarType);
    arguments.back().shape.assign(view.shape.begin(), view.shape.end());
    arguments.back().strides.assign(view.strides.begin(), view.strides.end());
    return;
  }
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
  // The stable ABI has no PyContextVar_Get.
  static nb::handle getWorkspace;
  if (!getWorkspace)
    getWorkspace = nb::getattr(getFromArrays("_workspace"), "get").release();
  workspaceOwner = getWorkspace(nb::none());
  if (workspaceOwner.is_none())
    return;
  add(workspaceOwner, "workspace", std::nullopt);
  workspace = arguments.pop_back_val();
}
