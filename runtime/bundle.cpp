// A bundle and its stored form, which docs/formats.md describes.

#include "heddle/runtime/bundle.h"

#include "runtime/stored_file.h"
#include "runtime/variants.h"

namespace heddle {

namespace detail {

void fields(auto& io, Argument& v) { io(v.kind, v.integer, v.real); }
void fields(auto& io, ArgumentRule& v) {
  io(v.hint, v.symmetric, v.exclusive, v.in_place_of, v.has_default, v.default_value, v.least);
}
void fields(auto& io, SizeRange& v) { io(v.low, v.high); }
void fields(auto& io, std::pair<std::string, std::string>& v) { io(v.first, v.second); }
void fields(auto& io, StoredOperand& v) { io(v.kind, v.index, v.real, v.type, v.offset_bytes, v.extents, v.strides); }
void fields(auto& io, Launch& v) { io(v.kernel, v.arguments); }
void fields(auto& io, Temporary& v) { io(v.name, v.type, v.extents, v.zeroed); }
void fields(auto& io, Variant& v) { io(v.nodes, v.temporaries, v.launches); }
void fields(auto& io, Decision::Branch& v) { io(v.values, v.next); }
void fields(auto& io, Decision& v) { io(v.nodes, v.tested, v.variant, v.branches, v.refusal, v.shown); }

/// A `BundleCode` as it is stored: each kernel is an artifact's bytes.
struct StoredCode {
  Arch arch = Arch::sm_90a;
  Decisions decisions;
  std::vector<Variant> variants;
  std::vector<std::string> kernels;
};
void fields(auto& io, StoredCode& v) { io(v.arch, v.decisions, v.variants, v.kernels); }

}  // namespace detail

using namespace detail;

namespace {

using KeyList = std::vector<std::pair<std::string, std::string>>;

Bundle checked(BundleContents contents) {
  validate(contents);
  return Bundle(std::make_shared<const BundleContents>(std::move(contents)));
}

BundleContents contents_of(const Artifact& artifact) {
  validate(artifact.plan);
  Launch launch;
  for (int32_t index = 0; index < std::ssize(artifact.plan.parameters); ++index)
    launch.arguments.push_back({.index = index});
  return {plan_of_kernel(artifact.name, artifact.plan),
          {{artifact.arch, {Decision()}, {{.launches = {launch}}}, {artifact}}}};
}

}  // namespace

Bundle::Bundle(const Artifact& artifact) : Bundle(checked(contents_of(artifact))) {}

const OperationPlan& Bundle::plan() const { return contents_->plan; }

std::vector<Arch> Bundle::architectures() const {
  std::vector<Arch> all;
  for (const BundleCode& code : contents_->codes) all.push_back(code.arch);
  return all;
}

int Bundle::kernel_count() const {
  size_t count = 0;
  for (const BundleCode& code : contents_->codes) count += code.kernels.size();
  return static_cast<int>(count);
}

std::string Bundle::to_bytes() const {
  const OperationPlan& plan = contents_->plan;
  std::vector<StoredCode> codes;
  for (const BundleCode& code : contents_->codes) {
    codes.push_back({code.arch, code.decisions, code.variants});
    for (const Artifact& kernel : code.kernels) codes.back().kernels.push_back(kernel.to_bytes());
  }
  SectionWriter file;
  file.add("HEAD", plan.name, KeyList(plan.keys.begin(), plan.keys.end()));
  file.add("SIGN", plan.signature.nodes, plan.signature.dims, plan.signature.parameters, plan.ranges, plan.leading_dim,
           plan.rules);
  file.add("CODE", codes);
  return file.finish(kBundleFormat);
}

Bundle Bundle::from_bytes(std::string_view bytes) {
  if (bytes.starts_with(kArtifactFormat.magic)) return Bundle(Artifact::from_bytes(bytes));
  BundleContents contents;
  OperationPlan& plan = contents.plan;
  KeyList keys;
  std::vector<StoredCode> codes;
  read_sections(kBundleFormat, bytes, {"HEAD", "SIGN", "CODE"}, [&](std::string_view tag, Reader& body) {
    if (tag == "HEAD") {
      body(plan.name, keys);
    } else if (tag == "SIGN") {
      body(plan.signature.nodes, plan.signature.dims, plan.signature.parameters, plan.ranges, plan.leading_dim,
           plan.rules);
    } else if (tag == "CODE") {
      body(codes);
    } else {
      return false;
    }
    return true;
  });
  plan.keys.insert(keys.begin(), keys.end());
  for (StoredCode& code : codes) {
    contents.codes.push_back({code.arch, std::move(code.decisions), std::move(code.variants)});
    for (const std::string& kernel : code.kernels)
      contents.codes.back().kernels.push_back(Artifact::from_bytes(kernel));
  }
  return checked(std::move(contents));
}

Bundle Bundle::from_bytes(std::span<const unsigned char> bytes) {
  return from_bytes(std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
}

void Bundle::to_file(const std::string& path) const { write_stored_file(kBundleFormat, path, to_bytes()); }

Bundle Bundle::from_file(const std::string& path) {
  Bundle bundle(nullptr);
  read_stored_file(kBundleFormat, path, [&](std::string_view bytes) { bundle = from_bytes(bytes); });
  return bundle;
}

}  // namespace heddle
