//===- GuardBindings.cpp - Whether compile-time state has changed ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// truchet._watch lists what a kernel can read while it is traced. Each guard
// reads one thing from the result of an earlier guard, and compares it with
// what was there then. Every launch runs them.
//
//===----------------------------------------------------------------------===//

#include "Bindings.h"

#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/bit.h"

#include <vector>

namespace nb = nanobind;

namespace {

enum class Read { Key, Item, Element, Length, Attribute, Namespace, Call };
enum class Match { Identity, Value, Type, Alias };

class Guards {
public:
  /// Each guard is `(source, read, key, match, expected)`. Source 0 is the
  /// dictionary of constants, and source i + 1 is what guard i read.
  Guards(const nb::tuple &guards, const nb::dict &constants);

  /// Whether a trace with these constants would read what it did before.
  bool hold(const nb::dict &constants) const;

  void clear() {
    guards.clear();
    owner.reset();
    original.reset();
  }

  /// Keeps the guards' keys and expected values alive.
  nb::object owner;
  /// The constants that the next trace would be given.
  nb::object original;

private:
  struct Guard {
    size_t source;
    Read read;
    Match match;
    nb::handle key;
    nb::handle expected;
  };

  bool run(nb::handle constants) const;

  std::vector<Guard> guards;
  /// Whether equal constants could differ in a way that the guards see.
  bool readsConstants = false;
};

} // namespace

/// Stands for what is not there, or cannot be read.
static nb::handle missing;

/// An interrupt is passed on.
static void dropError() {
  if (!PyErr_Occurred())
    return;
  if (!PyErr_ExceptionMatches(PyExc_Exception))
    throw nb::python_error();
  PyErr_Clear();
}

static PyObject *tryRead(PyObject *source, Read read, PyObject *key) {
  switch (read) {
  case Read::Key:
    return Py_NewRef(key);
  case Read::Item:
    return Py_XNewRef(PyDict_GetItemWithError(source, key));
  case Read::Element:
    return Py_XNewRef(PyList_Check(source)
                          ? PyList_GetItem(source, PyLong_AsSsize_t(key))
                          : PyTuple_GetItem(source, PyLong_AsSsize_t(key)));
  case Read::Length:
    return PyLong_FromSsize_t(PyDict_Check(source)   ? PyDict_Size(source)
                              : PyList_Check(source) ? PyList_Size(source)
                                                     : PyTuple_Size(source));
  case Read::Attribute:
    return PyObject_GenericGetAttr(source, key);
  case Read::Namespace:
    return PyObject_GenericGetDict(source, nullptr);
  case Read::Call:
    return PyObject_CallFunctionObjArgs(key, source, nullptr);
  }
  llvm_unreachable("unknown kind of read");
}

static nb::object readFrom(nb::handle source, Read read, nb::handle key) {
  if (PyObject *value = tryRead(source.ptr(), read, key.ptr()))
    return nb::steal(value);
  dropError();
  return nb::borrow(missing);
}

/// Unlike ==, it tells 1 from 1.0 and True, and 0.0 from -0.0.
static bool isSameValue(nb::handle left, nb::handle right) {
  PyObject *a = left.ptr();
  PyObject *b = right.ptr();
  if (a == b)
    return true;
  if (Py_TYPE(a) != Py_TYPE(b))
    return false;
  if (PyFloat_Check(a))
    return llvm::bit_cast<int64_t>(PyFloat_AsDouble(a)) ==
           llvm::bit_cast<int64_t>(PyFloat_AsDouble(b));
  if (PyTuple_Check(a)) {
    Py_ssize_t size = PyTuple_Size(a);
    if (size != PyTuple_Size(b))
      return false;
    for (Py_ssize_t index = 0; index < size; ++index)
      if (!isSameValue(PyTuple_GetItem(a, index), PyTuple_GetItem(b, index)))
        return false;
    return true;
  }
  if (PyObject_RichCompareBool(a, b, Py_EQ) != 1) {
    dropError();
    return false;
  }
  return PyLong_Check(a) || PyUnicode_Check(a) || PyBytes_Check(a) ||
         nb::repr(left).equal(nb::repr(right));
}

Guards::Guards(const nb::tuple &given, const nb::dict &constants)
    : owner(given), original(constants) {
  for (nb::handle item : given) {
    auto fields = nb::cast<nb::tuple>(item);
    Guard guard{nb::cast<size_t>(fields[0]), nb::cast<Read>(fields[1]),
                nb::cast<Match>(fields[3]), fields[2], fields[4]};
    if (guard.source > guards.size() ||
        (guard.match == Match::Alias &&
         nb::cast<size_t>(guard.expected) > guards.size()))
      throw nb::value_error("a guard may refer only to an earlier one");
    readsConstants |= guard.source == 0 && guard.read != Read::Key;
    guards.push_back(guard);
  }
}

bool Guards::run(nb::handle constants) const {
  llvm::SmallVector<nb::object, 128> values;
  values.push_back(nb::borrow(constants));
  for (const Guard &guard : guards) {
    nb::handle value = values.emplace_back(
        readFrom(values[guard.source], guard.read, guard.key));
    if (guard.match == Match::Alias) {
      if (!value.is(values[nb::cast<size_t>(guard.expected)]))
        return false;
    } else if (!value.is(guard.expected)) {
      if (guard.match == Match::Identity ||
          !value.type().is(guard.expected.type()) ||
          (guard.match == Match::Value && !isSameValue(value, guard.expected)))
        return false;
    }
  }
  return true;
}

bool Guards::hold(const nb::dict &constants) const {
  if (guards.empty())
    return true;
  if (!run(constants))
    return false;
  if (!readsConstants)
    return true;
  // New types of arguments are traced with the original constants.
  for (auto [name, value] : constants)
    if (!value.is(readFrom(original, Read::Item, name)))
      return run(original);
  return true;
}

static int traverseGuards(PyObject *self, visitproc visit, void *arg) {
  Py_VISIT(Py_TYPE(self));
  if (nb::inst_ready(self)) {
    Py_VISIT(nb::inst_ptr<Guards>(self)->owner.ptr());
    Py_VISIT(nb::inst_ptr<Guards>(self)->original.ptr());
  }
  return 0;
}

static int clearGuards(PyObject *self) {
  if (nb::inst_ready(self))
    nb::inst_ptr<Guards>(self)->clear();
  return 0;
}

static PyType_Slot guardsSlots[] = {
    {Py_tp_traverse, reinterpret_cast<void *>(traverseGuards)},
    {Py_tp_clear, reinterpret_cast<void *>(clearGuards)},
    {0, nullptr}};

void truchet::python::bindGuards(nb::module_ module) {
  missing = nb::builtins()["object"]().release();
  module.attr("MISSING") = missing;
  nb::enum_<Read>(module, "Read")
      .value("KEY", Read::Key)
      .value("ITEM", Read::Item)
      .value("ELEMENT", Read::Element)
      .value("LENGTH", Read::Length)
      .value("ATTRIBUTE", Read::Attribute)
      .value("NAMESPACE", Read::Namespace)
      .value("CALL", Read::Call);
  nb::enum_<Match>(module, "Match")
      .value("IDENTITY", Match::Identity)
      .value("VALUE", Match::Value)
      .value("TYPE", Match::Type)
      .value("ALIAS", Match::Alias);
  nb::class_<Guards>(module, "Guards", nb::type_slots(guardsSlots))
      .def(nb::init<const nb::tuple &, const nb::dict &>())
      .def("hold", &Guards::hold);
  module.def("read_from", readFrom, nb::arg().none(), nb::arg(),
             nb::arg().none());
  module.def("is_same_value", isSameValue, nb::arg().none(), nb::arg().none());
}
