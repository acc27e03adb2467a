//===- Fingerprint.cpp - All that an op can know of a call ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Each value is a tag and then its numbers, and each list starts with its
// length. So two fingerprints are equal only if all their parts are.
//
//===----------------------------------------------------------------------===//

#include "Fingerprint.h"
#include "Arguments.h"
#include "Threads.h"

#include "llvm/ADT/bit.h"

namespace nb = nanobind;
using namespace truchet;
using namespace truchet::python;

namespace {
class Fingerprint {
public:
  explicit Fingerprint(nb::handle tensorType) : tensorType(tensorType) {}

  /// Fails unless `value` is a tensor or a plain value.
  bool add(nb::handle value);
  void addEndOfPositional() { add(Tag::EndOfPositional); }
  /// None if there is no tensor.
  nb::object finish();

private:
  enum class Tag : uint8_t {
    None,
    Bool,
    Integer,
    Float,
    String,
    Tuple,
    Tensor,
    EndOfPositional
  };

  void add(Tag tag, std::initializer_list<int64_t> numbers = {}) {
    words.push_back(static_cast<int64_t>(tag));
    words.append(numbers);
  }
  bool addPlain(nb::handle value);
  void addString(nb::handle value);
  void addTensor(nb::handle object);

  nb::handle tensorType;
  Arguments tensors;
  llvm::SmallVector<PyObject *, 16> objects;
  llvm::SmallVector<int64_t, 256> words;
};
} // namespace

void Fingerprint::addString(nb::handle value) {
  Py_ssize_t size = 0;
  const char *text = PyUnicode_AsUTF8AndSize(value.ptr(), &size);
  if (!text)
    throw nb::python_error();
  add(Tag::String, {size});
  words.append(text, text + size);
}

/// A subclass could mean anything, so only exact types are plain.
bool Fingerprint::addPlain(nb::handle value) {
  PyObject *object = value.ptr();
  int overflow = 0;
  if (value.is_none()) {
    add(Tag::None);
  } else if (PyBool_Check(object)) {
    add(Tag::Bool, {object == Py_True});
  } else if (PyLong_CheckExact(object)) {
    add(Tag::Integer, {PyLong_AsLongLongAndOverflow(object, &overflow)});
  } else if (PyFloat_CheckExact(object)) {
    add(Tag::Float, {llvm::bit_cast<int64_t>(PyFloat_AsDouble(object))});
  } else if (PyUnicode_CheckExact(object)) {
    addString(value);
  } else {
    return false;
  }
  return !overflow;
}

void Fingerprint::addTensor(nb::handle object) {
  // The widest that any op asks about.
  constexpr uint64_t alignment = 32;
  stayingAtExit([&] { tensors.add(object, "tensor", std::nullopt); });
  objects.push_back(object.ptr());
  llvm::ArrayRef<runtime::Argument> all = tensors.get();
  const runtime::Argument &tensor = all.back();
  auto hasSameAddress = [&](const runtime::Argument &other) {
    return other.bits == tensor.bits;
  };
  add(Tag::Tensor, {static_cast<int64_t>(tensor.type),
                    static_cast<int64_t>(tensor.bits % alignment),
                    llvm::find(objects, object.ptr()) - objects.begin(),
                    llvm::find_if(all, hasSameAddress) - all.begin(),
                    std::ssize(tensor.shape)});
  llvm::append_range(words, tensor.shape);
  llvm::append_range(words, tensor.strides);
}

bool Fingerprint::add(nb::handle value) {
  if (PyTuple_CheckExact(value.ptr())) {
    auto items = nb::borrow<nb::tuple>(value);
    add(Tag::Tuple, {static_cast<int64_t>(items.size())});
    return llvm::all_of(items, [&](nb::handle item) { return addPlain(item); });
  }
  auto *type = reinterpret_cast<PyTypeObject *>(tensorType.ptr());
  if (!PyObject_TypeCheck(value.ptr(), type))
    return addPlain(value);
  addTensor(value);
  return true;
}

nb::object Fingerprint::finish() {
  if (objects.empty())
    return nb::none();
  return nb::make_tuple(tensors.getDevice(),
                        nb::bytes(words.data(), words.size_in_bytes()));
}

nb::object python::takeFingerprint(const nb::tuple &arguments,
                                   const nb::dict &keywords,
                                   nb::type_object tensorType) {
  Fingerprint fingerprint(tensorType);
  try {
    for (nb::handle value : arguments)
      if (!fingerprint.add(value))
        return nb::none();
    fingerprint.addEndOfPositional();
    for (auto [name, value] : keywords)
      if (!fingerprint.add(name) || !fingerprint.add(value))
        return nb::none();
  } catch (nb::python_error &error) {
    // The op refuses such an argument itself, and knows its name.
    if (error.matches(PyExc_TypeError) || error.matches(PyExc_ValueError))
      return nb::none();
    throw;
  }
  return fingerprint.finish();
}
