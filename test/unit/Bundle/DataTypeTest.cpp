//===- DataTypeTest.cpp - The table of element types ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Bundle/DataType.h"

#include "llvm/ADT/APFloat.h"
#include "gtest/gtest.h"

using namespace llvm;
using namespace truchet;

TEST(DataType, EachRowHasItsOwnNameAndItsFormatsSize) {
  for (const DataTypeInfo &info : getDataTypes()) {
    EXPECT_EQ(parseDataType(info.name), info.type);
    if (!isInteger(info.type))
      EXPECT_EQ(APFloat::getSizeInBits(info.getSemantics()), info.bits);
  }
}

TEST(DataType, ElementsMayShareAByte) {
  EXPECT_EQ(getBytes(64, /*bits=*/4), 32);
  EXPECT_EQ(getBytes(3, /*bits=*/4), 2);
  EXPECT_EQ(getBytes(-3, /*bits=*/16), -6);
  EXPECT_EQ(getElementsIn(16, /*bits=*/4), 32);
  EXPECT_EQ(getElementsIn(4, /*bits=*/64), 0);
}
