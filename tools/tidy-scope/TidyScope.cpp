//===- TidyScope.cpp - Keeps clang-tidy out of system headers -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A plugin for `clang-tidy --load`. clang-tidy reports nothing in a system
// header, but a few checks walk the whole translation unit all the same, which
// reads all of MLIR out of the precompiled header for every file. This narrows
// their walk to our own declarations, as clangd does for the same checks.
//
//===----------------------------------------------------------------------===//

#include "clang/AST/ASTConsumer.h"
#include "clang/AST/ASTContext.h"
#include "clang/Basic/SourceManager.h"
#include "clang/Frontend/FrontendPluginRegistry.h"

using namespace clang;

namespace {

class ScopeConsumer : public ASTConsumer {
  void HandleTranslationUnit(ASTContext &context) override {
    const SourceManager &sources = context.getSourceManager();
    std::vector<Decl *> scope;
    for (Decl *decl : context.getTranslationUnitDecl()->decls())
      if (decl->getLocation().isValid() &&
          !sources.isInSystemHeader(decl->getLocation()))
        scope.push_back(decl);
    context.setTraversalScope(scope);
  }
};

class ScopeAction : public PluginASTAction {
  std::unique_ptr<ASTConsumer> CreateASTConsumer(CompilerInstance &,
                                                 StringRef) override {
    return std::make_unique<ScopeConsumer>();
  }

  bool ParseArgs(const CompilerInstance &,
                 const std::vector<std::string> &) override {
    return true;
  }

  ActionType getActionType() override { return AddBeforeMainAction; }
};

} // namespace

static FrontendPluginRegistry::Add<ScopeAction>
    registration("tidy-scope", "Keeps clang-tidy out of system headers");
