//===- LayoutBindings.cpp - The layout algebra in Python ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Bindings.h"

#include "truchet/Layout/Algebra.h"
#include "truchet/Layout/Notation.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

namespace nb = nanobind;
using namespace nb::literals;
using namespace truchet;
using python::unwrap;

/// Takes whatever Python can use as an index, NumPy's integers included.
static int64_t toInteger(nb::handle object) {
  nb::object integer = nb::steal(PyNumber_Index(object.ptr()));
  if (!integer)
    throw nb::python_error();
  int overflow = 0;
  int64_t value = PyLong_AsLongLongAndOverflow(integer.ptr(), &overflow);
  if (overflow)
    python::raise("ValueError", "an integer overflows 64 bits");
  return value;
}

static void checkDepth(int depth) {
  if (depth == NotationParser::maxDepth)
    python::raise("ValueError",
                  "tuples may nest at most " + std::to_string(depth) + " deep");
}

static void checkNesting(const IntTuple &tuple, int depth = 0) {
  if (!tuple.isLeaf())
    checkDepth(depth);
  for (const IntTuple &mode : tuple.getModes())
    checkNesting(mode, depth + 1);
}

static IntTuple toIntTuple(nb::handle object, int depth = 0) {
  if (!nb::isinstance<nb::tuple>(object) && !nb::isinstance<nb::list>(object))
    return toInteger(object);
  checkDepth(depth);
  std::vector<IntTuple> modes;
  for (nb::handle mode : object)
    modes.push_back(toIntTuple(mode, depth + 1));
  return IntTuple(modes);
}

static nb::object toPython(const IntTuple &tuple) {
  if (tuple.isLeaf())
    return nb::int_(tuple.getValue());
  nb::list modes;
  for (const IntTuple &mode : tuple.getModes())
    modes.append(toPython(mode));
  return nb::tuple(modes);
}

/// Hands a result to Python, where a loop could otherwise nest it until
/// printing or freeing it overflows the stack.
static Layout toResult(llvm::Expected<Layout> result) {
  Layout layout = unwrap(std::move(result));
  checkNesting(layout.getShape());
  return layout;
}

/// Whether a value of the kernel being traced is among the numbers.
static bool holdsRunTimeValue(nb::handle object, int depth = 0) {
  if (!nb::isinstance<nb::tuple>(object) && !nb::isinstance<nb::list>(object))
    return !nb::isinstance<nb::int_>(object) && nb::hasattr(object, "_handle");
  checkDepth(depth);
  for (nb::handle mode : object)
    if (holdsRunTimeValue(mode, depth + 1))
      return true;
  return false;
}

static nb::object makeLayout(nb::handle shape, nb::handle stride) {
  if (holdsRunTimeValue(shape) || holdsRunTimeValue(stride))
    return nb::module_::import_("truchet._run_time_layout")
        .attr("RunTimeLayout")(shape, stride);
  return nb::cast(unwrap(Layout::get(toIntTuple(shape), toIntTuple(stride))));
}

static void bindLayoutClass(nb::module_ &module) {
  nb::class_<Layout> type(
      module, "Layout",
      "An immutable function from coordinates to offsets, `shape:stride`.");
  type.def(nb::new_([](nb::handle shape, nb::handle stride) {
             return makeLayout(shape, stride);
           }),
           "shape"_a, "stride"_a)
      .def_static(
          "parse",
          [](const std::string &text) { return unwrap(Layout::parse(text)); },
          "text"_a, "Reads CuTe's notation, such as `(4,(2,2)):(2,(1,8))`.")
      .def_prop_ro(
          "shape", [](const Layout &self) { return toPython(self.getShape()); },
          "The extents: an integer or nested tuples.")
      .def_prop_ro(
          "stride",
          [](const Layout &self) { return toPython(self.getStride()); },
          "The strides, nested as the shape is.")
      .def_prop_ro(
          "modes",
          [](const Layout &self) {
            nb::list modes;
            for (const Layout &mode : self.getModes())
              modes.append(mode);
            return nb::tuple(modes);
          },
          "The top-level modes, each as a layout.")
      .def(
          "__call__",
          [](const Layout &self, const nb::args &parts) {
            IntTuple coordinate =
                parts.size() == 1 ? toIntTuple(parts[0]) : toIntTuple(parts);
            return unwrap(self.evaluate(coordinate), "IndexError");
          },
          "The offset of an index or a coordinate.")
      .def("__eq__", &Layout::operator==, nb::is_operator())
      .def("__hash__",
           [](const Layout &self) { return size_t(hash_value(self)); })
      .def("__str__", &Layout::str)
      .def("__repr__",
           [](const Layout &self) {
             return nb::str("Layout({!r}, {!r})")
                 .format(toPython(self.getShape()), toPython(self.getStride()));
           })
      .def("__reduce__", [](nb::handle self) {
        return nb::make_tuple(self.type(), nb::make_tuple(self.attr("shape"),
                                                          self.attr("stride")));
      });
  type.attr("__module__") = "truchet.layout";
}

static void bindSwizzleClass(nb::module_ &module) {
  nb::class_<Swizzle> type(
      module, "Swizzle",
      "CuTe's `Sw<b,m,s>`: XORs the b bits at m + s into the b bits at m.");
  type.def(
          "__init__",
          [](Swizzle *self, nb::handle b, nb::handle m, nb::handle s) {
            new (self) Swizzle(
                unwrap(Swizzle::get(toInteger(b), toInteger(m), toInteger(s))));
          },
          "b"_a, "m"_a, "s"_a)
      .def_static(
          "parse",
          [](const std::string &text) { return unwrap(Swizzle::parse(text)); },
          "text"_a, "Reads CuTe's notation, such as `Sw<3,4,3>`.")
      .def_ro("b", &Swizzle::bits, "The number of bits that change.")
      .def_ro("m", &Swizzle::base, "The number of low bits that take no part.")
      .def_ro("s", &Swizzle::shift,
              "How far above the changed bits the XORed ones lie.")
      .def(
          "__call__",
          [](Swizzle self, nb::handle offset) {
            return self(toInteger(offset));
          },
          "offset"_a)
      .def("__eq__", &Swizzle::operator==, nb::is_operator())
      .def("__hash__", [](Swizzle self) { return size_t(hash_value(self)); })
      .def("__str__", &Swizzle::str)
      .def("__repr__",
           [](Swizzle self) {
             return nb::str("Swizzle({}, {}, {})")
                 .format(self.bits, self.base, self.shift);
           })
      .def("__reduce__", [](Swizzle self) {
        return nb::make_tuple(nb::type<Swizzle>(),
                              nb::make_tuple(self.bits, self.base, self.shift));
      });
  type.attr("__module__") = "truchet.layout";
}

/// Binds an operation whose second operand is a layout or a by-mode tiler.
template <llvm::Expected<Layout> (*Whole)(const Layout &, const Layout &),
          llvm::Expected<Layout> (*ByMode)(const Layout &,
                                           llvm::ArrayRef<Layout>)>
static void bindTiled(nb::module_ &module, const char *name, const char *doc) {
  module.def(
      name,
      [](const Layout &a, const Layout &b) { return toResult(Whole(a, b)); },
      "a"_a, "b"_a, doc);
  module.def(
      name,
      [](const Layout &a, const std::vector<Layout> &tiler) {
        return toResult(ByMode(a, tiler));
      },
      "a"_a, "b"_a, "By mode: b[i] applies to mode i of a.");
}

void truchet::python::bindLayout(nb::module_ module) {
  bindLayoutClass(module);
  bindSwizzleClass(module);
  module.def(
      "size", [](const Layout &a) { return a.size(); }, "a"_a,
      "The number of coordinates.");
  module.def(
      "cosize", [](const Layout &a) { return a.cosize(); }, "a"_a,
      "The largest offset, plus one.");
  module.def("coalesce", coalesce, "a"_a,
             "The shortest flat layout of the same function.");
  module.def(
      "complement",
      [](const Layout &a, nb::handle bound) {
        return unwrap(bound.is_none() ? complement(a)
                                      : complement(a, toInteger(bound)));
      },
      "a"_a, "bound"_a = nb::none(),
      "The offsets at which copies of a cover range(bound or cosize(a)).");
  module.def(
      "right_inverse", [](const Layout &a) { return unwrap(rightInverse(a)); },
      "a"_a, "R with a(R(i)) == i, up to the first offset that a misses.");
  module.def(
      "left_inverse", [](const Layout &a) { return unwrap(leftInverse(a)); },
      "a"_a, "R with R(a(i)) == i, for an injective a.");
  bindTiled<composition, composition>(module, "composition",
                                      "R with R(i) == a(b(i)).");
  bindTiled<logicalDivide, logicalDivide>(
      module, "logical_divide", "Splits a into (place in the tile b, tile).");
  bindTiled<zippedDivide, zippedDivide>(
      module, "zipped_divide",
      "logical_divide, regrouped as (tile modes, remaining modes).");
  bindTiled<logicalProduct, logicalProduct>(module, "logical_product",
                                            "Repeats a in the arrangement b.");
}
