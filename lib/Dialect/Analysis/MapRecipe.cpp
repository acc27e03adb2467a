//===- MapRecipe.cpp - How the host builds a tensor map -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/Analysis/MapRecipe.h"

#include "mlir/IR/Builders.h"

using namespace mlir;
using namespace truchet;
using bundle::Expression;

/// A node is an array of these three numbers, and then of its operands.
enum Field : uint8_t { KindField, ValueField, ParameterField, NumFields };

static Attribute encode(Builder &builder, const Expression &expression) {
  SmallVector<Attribute> fields;
  for (int64_t field : {int64_t(expression.kind), expression.value,
                        int64_t(expression.parameter)})
    fields.push_back(builder.getI64IntegerAttr(field));
  for (const Expression &operand : expression.operands)
    fields.push_back(encode(builder, operand));
  return builder.getArrayAttr(fields);
}

static Expression decode(Attribute node) {
  ArrayRef<Attribute> fields = cast<ArrayAttr>(node).getValue();
  auto read = [&](Field field) {
    return cast<IntegerAttr>(fields[field]).getInt();
  };
  Expression expression{Expression::Kind(read(KindField)), read(ValueField),
                        unsigned(read(ParameterField))};
  for (Attribute operand : fields.drop_front(NumFields))
    expression.operands.push_back(decode(operand));
  return expression;
}

MapRecipe MapRecipe::get(DictionaryAttr attribute) {
  MapRecipe recipe;
  for (Attribute node : attribute.getAs<ArrayAttr>("extents"))
    recipe.extents.push_back(decode(node));
  for (Attribute node : attribute.getAs<ArrayAttr>("strides"))
    recipe.strides.push_back(decode(node));
  for (auto pair :
       attribute.getAs<ArrayAttr>("conditions").getAsRange<ArrayAttr>())
    recipe.conditions.push_back(
        {decode(pair[0]), cast<StringAttr>(pair[1]).str()});
  return recipe;
}

DictionaryAttr MapRecipe::getAttribute(MLIRContext *context) const {
  Builder builder(context);
  auto encodeAll = [&](ArrayRef<Expression> expressions) {
    return builder.getArrayAttr(llvm::map_to_vector(
        expressions, [&](const auto &each) { return encode(builder, each); }));
  };
  SmallVector<Attribute> pairs;
  for (const auto &[remainder, message] : conditions)
    pairs.push_back(builder.getArrayAttr(
        {encode(builder, remainder), builder.getStringAttr(message)}));
  return builder.getDictionaryAttr(
      {builder.getNamedAttr("extents", encodeAll(extents)),
       builder.getNamedAttr("strides", encodeAll(strides)),
       builder.getNamedAttr("conditions", builder.getArrayAttr(pairs))});
}
