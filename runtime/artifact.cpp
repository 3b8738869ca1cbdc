#include "heddle/runtime/artifact.h"

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <set>

#include "runtime/serial.h"

namespace heddle {

using namespace detail;

namespace {

constexpr std::string_view kMagic = "HEDDLE\r\n";
constexpr uint32_t kVersion = 1;

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

void check(bool holds, const char* what) {
  if (!holds) fail("the artifact is damaged: its launch plan has {}", what);
}

bool within(int64_t index, size_t count) { return index >= 0 && static_cast<size_t>(index) < count; }

void validate_node(const Plan& plan, size_t position) {
  using Op = Plan::Op;
  const Plan::Node& node = plan.nodes[position];
  const auto argument = [&](bool is_tensor) {
    return within(node.a, plan.parameters.size()) && plan.parameters[node.a].is_tensor == is_tensor;
  };
  check(node.op < Op::count && node.type.code < DType::kCount, "an unknown operation or type");
  switch (node.op) {
    case Op::dim: return check(within(node.a, plan.dims.size()), "an unknown dimension");
    case Op::data: return check(argument(true), "the address of no tensor");
    case Op::stride:
      return check(argument(true) && within(node.b, plan.parameters[node.a].extents.size()), "a stride of no tensor");
    case Op::scalar: return check(argument(false), "an unknown scalar");
    case Op::device_id:
    case Op::device_count:
    case Op::peer_offset:
    case Op::multicast_offset:
      return check(argument(true) && (node.op != Op::peer_offset || within(node.b, position)),
                   "the peers of no tensor");
    default: break;
  }
  if (node.op < Op::add) return;
  check(within(node.a, position) && (node.op == Op::convert || within(node.b, position)) &&
            (node.op != Op::select || within(node.c, position)),
        "an operand out of order");
}

}  // namespace

void detail::validate(const Plan& plan) {
  const auto ref = [&](Plan::Ref at) { return within(at, plan.nodes.size()); };
  const auto optional = [&](Plan::Ref at) { return at == Plan::kNone || ref(at); };
  check(plan.nodes.size() <= Plan::kMaxNodes && plan.tensor_maps.size() <= Plan::kMaxTensorMaps &&
            plan.kernel_parameters.size() <= Plan::kMaxKernelParameters,
        "too many parts");
  for (size_t position = 0; position < plan.nodes.size(); ++position) validate_node(plan, position);
  for (const Plan::Parameter& p : plan.parameters) {
    check(p.type.code < DType::kCount && p.access <= Access::in_out && p.extents.size() <= Tensor::kMaxRank &&
              p.strides.size() == p.extents.size() && (p.is_tensor || p.extents.empty()) && p.alignment > 0 &&
              std::has_single_bit(static_cast<uint32_t>(p.alignment)) && std::ranges::all_of(p.extents, ref) &&
              std::ranges::all_of(p.strides, optional),
          "a bad parameter");
  }
  for (const Plan::Dim& dim : plan.dims) {
    check((dim.type == i32 || dim.type == i64) && dim.multiple_of > 0 && within(dim.argument, plan.parameters.size()) &&
              within(dim.axis, plan.parameters[dim.argument].extents.size()),
          "a bad dimension");
  }
  for (const Plan::Requirement& rule : plan.requirements)
    check(ref(rule.holds) && optional(rule.shown), "a bad requirement");
  for (const Plan::TensorMap& map : plan.tensor_maps) {
    check(map.type.code < DType::kCount && ref(map.address) && !map.axes.empty() && map.axes.size() <= 5,
          "a bad tensor map");
    for (const auto& axis : map.axes) check(ref(axis.extent) && ref(axis.stride_bytes), "a bad tensor map");
  }
  check(std::ranges::all_of(plan.kernel_parameters, ref) && std::ranges::all_of(plan.grid, ref) &&
            optional(plan.scratch_bytes) && optional(plan.zeroed_scratch_bytes),
        "an unknown expression");
  check(std::ranges::all_of(plan.cluster, [](int32_t n) { return n >= 1 && n <= Target::kMaxCluster; }) &&
            plan.threads >= 1 && plan.threads <= Target::kMaxThreads && plan.shared_bytes >= 0,
        "a bad block or cluster");
}

std::string Artifact::to_bytes() const {
  std::vector<std::string> sections;
  const auto add = [&](const char* tag, const auto&... values) {
    Writer body;
    body(values...);
    Writer section{tag};
    section(body.bytes);
    section(checksum(section.bytes));
    sections.push_back(std::move(section.bytes));
  };
  add("HEAD", name, arch);
  add("PLAN", plan);
  add("CODE", is_ptx, code);
  if (!watches.empty()) add("WDOG", watchdog_ms, watches);
  add("rept", report);
  Writer file{std::string(kMagic)};
  file(kVersion, static_cast<uint32_t>(sections.size()));
  for (const std::string& section : sections) file.bytes += section;
  return file.bytes;
}

Artifact Artifact::from_bytes(std::string_view bytes) {
  if (!bytes.starts_with(kMagic)) fail("this is not a Heddle artifact: it does not begin with \"HEDDLE\"");
  Reader file(bytes.substr(kMagic.size()));
  uint32_t version = 0;
  uint32_t count = 0;
  file(version, count);
  if (version != kVersion) {
    fail("the artifact has format version {}, and this Heddle reads version {}; upgrade Heddle or compile it again",
         version, kVersion);
  }
  Artifact artifact;
  std::set<std::string> seen;
  for (uint32_t index = 0; index < count; ++index) {
    const std::string_view tag = file.take(4);
    uint32_t size = 0;
    uint32_t sum = 0;
    file(size);
    Reader body(file.take(size));
    file(sum);
    if (sum != checksum({tag.data(), tag.size() + sizeof size + size})) {
      fail("the artifact is damaged: section {} fails its checksum", index);
    }
    if (!seen.emplace(tag).second) fail("the artifact is damaged: section '{}' appears twice", tag);
    if (tag == "HEAD") {
      body(artifact.name, artifact.arch);
    } else if (tag == "PLAN") {
      body(artifact.plan);
    } else if (tag == "CODE") {
      body(artifact.is_ptx, artifact.code);
    } else if (tag == "WDOG") {
      body(artifact.watchdog_ms, artifact.watches);
    } else if (tag == "rept") {
      body(artifact.report);
    } else if (tag[0] < 'a' || tag[0] > 'z') {  // A tag in lower case marks a section that readers may skip.
      fail("the artifact needs section '{}', which this Heddle does not know; upgrade Heddle", tag);
    }
  }
  if (!file.done()) fail("the artifact is damaged: bytes follow its last section");
  for (const char* tag : {"HEAD", "PLAN", "CODE"}) {
    if (!seen.contains(tag)) fail("the artifact is damaged: it lacks section '{}'", tag);
  }
  if (artifact.arch > Arch::sm_100a)
    fail("the artifact is for an architecture that this Heddle does not know; upgrade Heddle");
  validate(artifact.plan);
  return artifact;
}

Artifact Artifact::from_bytes(std::span<const unsigned char> bytes) {
  return from_bytes(std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
}

void Artifact::to_file(const std::string& path) const {
  const std::string bytes = to_bytes();
  const File file(std::fopen(path.c_str(), "wbe"));
  if (!file || std::fwrite(bytes.data(), 1, bytes.size(), file.get()) != bytes.size() || std::fflush(file.get()) != 0)
    fail("cannot write the artifact {}: {}", path, std::strerror(errno));
}

Artifact Artifact::from_file(const std::string& path) {
  const File file(std::fopen(path.c_str(), "rbe"));
  std::string bytes;
  std::array<char, 16384> chunk;
  // What does not begin as an artifact may be endless, like /dev/zero.
  while (file && !std::feof(file.get()) && !std::ferror(file.get()) && (bytes.empty() || bytes.starts_with(kMagic)))
    bytes.append(chunk.data(), std::fread(chunk.data(), 1, chunk.size(), file.get()));
  if (!file || std::ferror(file.get())) fail("cannot read the artifact {}: {}", path, std::strerror(errno));
  try {
    return from_bytes(bytes);
  } catch (const Error& error) {
    fail("{}: {}", path, error.what());
  }
}

}  // namespace heddle
