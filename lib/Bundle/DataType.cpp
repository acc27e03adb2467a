//===- DataType.cpp - The table of element types --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Bundle/DataType.h"

#include "llvm/ADT/APFloat.h"
#include "llvm/ADT/StringExtras.h"

#include <algorithm>
#include <cuda.h>

using namespace llvm;
using namespace truchet;

namespace {
/// The values of DLPack's DLDataTypeCode.
enum DLPackCode : uint8_t {
  DLInt = 0,
  DLUInt = 1,
  DLFloat = 2,
  DLBfloat = 4,
  DLBool = 6,
  DLFloat8E4M3FN = 10,
  DLFloat8E5M2 = 12,
  DLFloat8E8M0FNU = 14,
  DLFloat4E2M1FN = 17
};
} // namespace

// clang-format off
static constexpr DataTypeInfo dataTypes[] = {
  // type          name   bits format                  MLIR         PTX      tensor map                        DLPack           NumPy               .npy
  {DataType::F16,  "f16",  16, APFloat::IEEEhalf,      "f16",       "f16",   CU_TENSOR_MAP_DATA_TYPE_FLOAT16,  DLFloat,         "float16",          "f2"},
  {DataType::BF16, "bf16", 16, APFloat::BFloat,        "bf16",      "bf16",  CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, DLBfloat,        "bfloat16",         "V2"},
  {DataType::F32,  "f32",  32, APFloat::IEEEsingle,    "f32",       "f32",   CU_TENSOR_MAP_DATA_TYPE_FLOAT32,  DLFloat,         "float32",          "f4"},
  {DataType::F64,  "f64",  64, APFloat::IEEEdouble,    "f64",       "f64",   CU_TENSOR_MAP_DATA_TYPE_FLOAT64,  DLFloat,         "float64",          "f8"},
  {DataType::E4M3, "e4m3",  8, APFloat::Float8E4M3FN,  "f8E4M3FN",  "e4m3",  CU_TENSOR_MAP_DATA_TYPE_UINT8,    DLFloat8E4M3FN,  "float8_e4m3fn",    "V1"},
  {DataType::E5M2, "e5m2",  8, APFloat::Float8E5M2,    "f8E5M2",    "e5m2",  CU_TENSOR_MAP_DATA_TYPE_UINT8,    DLFloat8E5M2,    "float8_e5m2",      "V1"},
  {DataType::I8,   "i8",    8, nullptr,                "i8",        "s8",    CU_TENSOR_MAP_DATA_TYPE_UINT8,    DLInt,           "int8",             "i1"},
  {DataType::I16,  "i16",  16, nullptr,                "i16",       "s16",   CU_TENSOR_MAP_DATA_TYPE_UINT16,   DLInt,           "int16",            "i2"},
  {DataType::I32,  "i32",  32, nullptr,                "i32",       "s32",   CU_TENSOR_MAP_DATA_TYPE_INT32,    DLInt,           "int32",            "i4"},
  {DataType::I64,  "i64",  64, nullptr,                "i64",       "s64",   CU_TENSOR_MAP_DATA_TYPE_INT64,    DLInt,           "int64",            "i8"},
  {DataType::U8,   "u8",    8, nullptr,                "i8",        "u8",    CU_TENSOR_MAP_DATA_TYPE_UINT8,    DLUInt,          "uint8",            "u1"},
  {DataType::U16,  "u16",  16, nullptr,                "i16",       "u16",   CU_TENSOR_MAP_DATA_TYPE_UINT16,   DLUInt,          "uint16",           "u2"},
  {DataType::U32,  "u32",  32, nullptr,                "i32",       "u32",   CU_TENSOR_MAP_DATA_TYPE_UINT32,   DLUInt,          "uint32",           "u4"},
  {DataType::U64,  "u64",  64, nullptr,                "i64",       "u64",   CU_TENSOR_MAP_DATA_TYPE_UINT64,   DLUInt,          "uint64",           "u8"},
  {DataType::Bool, "i1",    8, nullptr,                "i8",        "u8",    CU_TENSOR_MAP_DATA_TYPE_UINT8,    DLBool,          "bool",             "b1"},
  {DataType::E2M1, "e2m1",  4, APFloat::Float4E2M1FN,  "f4E2M1FN",  "e2m1",  CU_TENSOR_MAP_DATA_TYPE_UINT8,    DLFloat4E2M1FN,  "float4_e2m1fn_x2", "V1"},
  {DataType::E8M0, "e8m0",  8, APFloat::Float8E8M0FNU, "f8E8M0FNU", "ue8m0", CU_TENSOR_MAP_DATA_TYPE_UINT8,    DLFloat8E8M0FNU, "float8_e8m0fnu",   "V1"},
};
// clang-format on

static_assert(std::ranges::all_of(dataTypes,
                                  [](const DataTypeInfo &info) {
                                    return &info ==
                                           &dataTypes[size_t(info.type)];
                                  }),
              "the rows must be in the order of DataType");

ArrayRef<DataTypeInfo> truchet::getDataTypes() { return dataTypes; }

const DataTypeInfo &truchet::getInfo(DataType type) {
  return getDataTypes()[static_cast<size_t>(type)];
}

bool truchet::isUnsigned(DataType type) {
  uint8_t code = getInfo(type).dlpackCode;
  return code == DLUInt || code == DLBool;
}

std::optional<double> truchet::getSaturationLimit(DataType type) {
  // PTX converts to floats of a byte or less only with `.satfinite`.
  if (isInteger(type) || getBits(type) > CHAR_BIT)
    return std::nullopt;
  return APFloat::getLargest(getInfo(type).getSemantics()).convertToDouble();
}

std::optional<DataType> truchet::parseDataType(StringRef name) {
  for (const DataTypeInfo &info : dataTypes)
    if (info.name == name)
      return info.type;
  return std::nullopt;
}

std::string truchet::listDataTypes() {
  ListSeparator separator;
  std::string names;
  for (const DataTypeInfo &info : dataTypes)
    names += (StringRef(separator) + info.name).str();
  return names;
}
