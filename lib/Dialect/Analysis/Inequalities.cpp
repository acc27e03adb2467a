//===- Inequalities.cpp - Proofs about sums of integers -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/Analysis/Inequalities.h"

#include "llvm/ADT/STLExtras.h"

using namespace truchet;
using llvm::DynamicAPInt;

/// The goals that one proof may try.
static constexpr unsigned maxSteps = 200;

namespace truchet {
Sum operator+(const Sum &a, const Sum &b) {
  Sum sum = a;
  sum.constant += b.constant;
  for (const Sum::Term &term : b.terms) {
    auto *place = llvm::partition_point(sum.terms, [&](const Sum::Term &own) {
      return own.variable < term.variable;
    });
    if (place == sum.terms.end() || place->variable != term.variable) {
      sum.terms.insert(place, term);
      continue;
    }
    place->factor += term.factor;
    if (place->factor == 0)
      sum.terms.erase(place);
  }
  return sum;
}

Sum operator*(const Sum &sum, const DynamicAPInt &factor) {
  if (factor == 0)
    return 0;
  Sum product = sum;
  product.constant *= factor;
  for (Sum::Term &term : product.terms)
    term.factor *= factor;
  return product;
}
} // namespace truchet

Sum Inequalities::addVariable(int64_t least, int64_t most, int64_t divisor) {
  Sum sum;
  sum.terms.push_back({unsigned(variables.size()), DynamicAPInt(1)});
  variables.push_back({least, most, divisor});
  return sum;
}

void Inequalities::define(const Sum &low, const Sum &high) {
  Sum fact = high - low;
  if (fact.terms.empty())
    return;
  variables[fact.terms.back().variable].facts.push_back(facts.size());
  facts.push_back(std::move(fact));
}

void Inequalities::assume(const Sum &low, const Sum &high) {
  Sum fact = high - low;
  for (const Sum::Term &term : fact.terms)
    variables[term.variable].facts.push_back(facts.size());
  facts.push_back(std::move(fact));
}

DynamicAPInt Inequalities::getDivisor(const Sum &sum) const {
  DynamicAPInt divisor = abs(sum.constant);
  for (const auto &[variable, factor] : sum.terms)
    divisor = gcd(divisor, abs(factor) * variables[variable].divisor);
  return divisor;
}

struct Inequalities::Search {
  /// The facts on the way to the current goal, which would lead in a circle.
  llvm::SmallVector<unsigned> used;
  unsigned steps = 0;
};

static DynamicAPInt getFactor(const Sum &sum, unsigned variable) {
  return llvm::find_if(
             sum.terms,
             [&](const Sum::Term &term) { return term.variable == variable; })
      ->factor;
}

bool Inequalities::provesNonNegative(Sum goal, Search &search) const {
  DynamicAPInt step(0), least(0), most(0);
  for (const auto &[number, factor] : goal.terms) {
    const Variable &variable = variables[number];
    step = gcd(step, abs(factor) * variable.divisor);
    least += factor * (factor > 0 ? variable.least : variable.most);
    most += factor * (factor > 0 ? variable.most : variable.least);
  }
  // The terms move in whole steps, so the constant may grow by less than one.
  if (step != 0)
    goal.constant += step - 1 - mod(goal.constant, step);
  if (least + goal.constant >= 0)
    return true;
  if (most + goal.constant < 0 || ++search.steps > maxSteps)
    return false;

  auto [number, factor] = goal.terms.back();
  const Variable &variable = variables[number];
  for (unsigned index : variable.facts) {
    DynamicAPInt own = getFactor(facts[index], number);
    if ((own > 0) != (factor > 0) || llvm::is_contained(search.used, index))
      continue;
    search.used.push_back(index);
    if (provesNonNegative(goal * abs(own) - facts[index] * abs(factor), search))
      return true;
    search.used.pop_back();
  }
  goal.terms.pop_back();
  goal.constant += factor * (factor > 0 ? variable.least : variable.most);
  return provesNonNegative(std::move(goal), search);
}

bool Inequalities::provesAtMost(const Sum &low, const Sum &high) const {
  Search search;
  return provesNonNegative(high - low, search);
}
