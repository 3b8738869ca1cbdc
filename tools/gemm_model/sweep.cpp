// Times many configs of each GEMM that standard input lists, as lines of "KIND M N K", for `gemm_fit`.
//
//   gemm_sweep CONFIGS < tools/gemm_model/shapes.txt > my_card.txt

#include <iostream>
#include <random>
#include <set>

#include "runtime/support.h"
#include "src/jit/timing.h"
#include "tools/gemm_model/cases.h"
#include "tools/heddle/timing/cublas.h"

namespace heddle::gemm_model {
namespace {

using detail::format;
using kernels::GemmSizes;
using kernels::Storage;

constexpr double kLongTurn = 0.05, kShortTurn = 0.003;

struct Case {
  const Kind& kind;
  GemmSizes sizes;
  std::vector<GemmConfig> configs;

  bool is_large() const { return gemm_model::is_large(kind.form, sizes); }
  tool::Subject subject(const std::string& config) const {
    Keys keys = parse_keys(kind.keys);
    keys.values.insert(
        {{"m", format("{}", sizes.m)}, {"n", format("{}", sizes.n)}, {"k", format("{}", sizes.k)}, {"config", config}});
    return {operation_named("gemm"), keys};
  }
};

/// Random normal numbers of each type, from which every case cuts its tensors.
class Memory {
 public:
  explicit Memory(const Device& device) : device_(device), outputs_(device.allocate(u8, {kBytes})) {}

  /// As many sets of a case's tensors as keep them out of L2.
  std::vector<Tensors> sets_for(const Case& each, const tool::Problem& problem) {
    int64_t bytes = 0;
    for (const TensorSpec& spec : problem.specs) bytes += element_count(spec.shape) * spec.type.bytes();
    std::vector<Tensors> sets(jit::sets_beyond_l2(bytes));
    int64_t used = 0;
    for (Tensors& set : sets) {
      for (const TensorSpec& spec : problem.specs) {
        char* start = static_cast<char*>((spec.access == Access::out ? outputs_ : numbers(spec.type)).data) + used;
        const bool is_transposed = (spec.name == "a" && each.kind.form.a == Storage::rows_inner) ||
                                   (spec.name == "b" && each.kind.form.b == Storage::rows_inner);
        set[spec.name] =
            Tensor(start, spec.type, spec.shape, is_transposed ? Shape{1, spec.shape[0]} : Shape(), outputs_.device);
        used += detail::round_up(set[spec.name].span_bytes(), 1024);
      }
    }
    if (used > kBytes) throw Error("a case has more than 1 GB of tensors");
    return sets;
  }

 private:
  static constexpr int64_t kBytes = 1 << 30, kPiece = 1 << 22;

  const Buffer& numbers(DType type) {
    if (numbers_.contains(type.code)) return numbers_.at(type.code);
    HostTensor piece(type, {kPiece});
    piece.fill_random(1);
    const Buffer& all = numbers_[type.code] = device_.allocate(type, {kBytes / type.bytes()});
    for (int64_t first = 0; first < all.size(); first += kPiece) {
      Buffer part = all;
      static_cast<Tensor&>(part) = all.slice(0, first, kPiece);
      part.write_bytes(piece.bytes);
    }
    return all;
  }

  const Device& device_;
  const Buffer outputs_;
  std::map<DType::Code, Buffer> numbers_;
};

/// Half are the model's favourites. The others are drawn from those behind, so that its mistakes can show.
void draw_configs(Case& each, const Target& target, size_t count) {
  each.configs = kernels::ranked_configs(each.kind.form, each.sizes, target, {}, 5 * count);
  if (each.configs.size() <= count) return;
  std::shuffle(each.configs.begin() + static_cast<ptrdiff_t>(count / 2), each.configs.end(),
               std::mt19937(each.sizes.m + each.sizes.n));
  each.configs.resize(count);
}

void compile_ahead(const std::vector<Case>& cases, const Device& device, Memory& memory) {
  std::vector<Kernel> kernels;
  std::vector<std::string> names;
  std::set<std::string> ids;
  for (const Case& each : cases) {
    const Tensors tensors = memory.sets_for(each, tool::Problem(each.subject("auto"), device.target()))[0];
    for (const GemmConfig& config : each.configs) {
      for (const Call& call : tool::Problem(each.subject(to_string(config)), device.target()).calls(tensors)) {
        if (!ids.insert(call.id).second) continue;
        kernels.push_back(call.record());
        names.push_back(format("{} {}", each.kind.name, config));
      }
    }
  }
  std::cerr << "compiling " << kernels.size() << " kernels\n";
  const std::vector<Artifact> compiled = compile_all(kernels);
  for (size_t index = 0; index < compiled.size(); ++index) {
    for (const std::string& warning : compiled[index].report.warnings)
      std::cerr << names[index] << ": " << warning << '\n';
  }
}

void time_case(const Case& each, const Device& device, Memory& memory, const Buffer& scratch) {
  const tool::Problem usual(each.subject("auto"), device.target());
  const std::vector<Tensors> sets = memory.sets_for(each, usual);
  std::vector<jit::Contender> contenders;
  for (const GemmConfig& config : each.configs) {
    contenders.emplace_back([&, problem = tool::Problem(each.subject(to_string(config)), device.target())](
                                const Stream& stream, size_t set) {
      problem.launch(device, {.stream = stream, .scratch = scratch.data, .scratch_bytes = scratch.size()}, sets[set]);
    });
  }
  const tool::Runner peer = each.kind.form.b == Storage::k_inner ? tool::cublas(device, usual) : nullptr;
  if (peer) contenders.emplace_back([&](const Stream& stream, size_t set) { peer(stream, sets[set]); });
  const std::vector<double> seconds =
      jit::race(device, contenders, sets.size(), each.is_large() ? kLongTurn : kShortTurn);
  std::cout << format("case {} {} {} {} {:.2f}\n", each.kind.name, each.sizes.m, each.sizes.n, each.sizes.k,
                      peer ? seconds.back() * 1e6 : 0);
  for (size_t index = 0; index < each.configs.size(); ++index)
    std::cout << format("{} {:.2f}\n", each.configs[index], seconds[index] * 1e6);
  std::cout.flush();
}

void sweep(size_t configs) {
  const Device device = open_gpu();
  const Target& target = device.target();
  if (!target.has(Feature::wgmma))
    throw Error("the model that this fits is of wgmma, which " + device.name() + " lacks");
  std::vector<Case> cases;
  GemmSizes sizes;
  for (std::string kind; std::cin >> kind >> sizes.m >> sizes.n >> sizes.k;) {
    Case& each = cases.emplace_back(Case{kind_named(kind), sizes});
    draw_configs(each, target, each.is_large() ? (configs + 1) / 2 : configs);
  }
  if (!std::cin.eof()) throw Error(format("line {} does not read KIND M N K", cases.size() + 1));
  Memory memory(device);
  compile_ahead(cases, device, memory);
  const Buffer scratch = device.allocate(u8, {1 << 27});
  std::cout << format("card {} {} {}\n", target.memory_gb_per_second, detail::join(target.resident_clusters, " "),
                      device.name());
  for (const Case& each : cases) time_case(each, device, memory, scratch);
}

}  // namespace
}  // namespace heddle::gemm_model

int main(int count, char** words) try {
  if (count != 2) throw heddle::Error("usage: gemm_sweep CONFIGS < SHAPES, where CONFIGS is how many to time for each");
  heddle::gemm_model::sweep(heddle::Keys{{{"CONFIGS", words[1]}}}.count("CONFIGS"));
} catch (const std::exception& error) {
  std::cerr << "gemm_sweep: " << error.what() << '\n';
  return 2;
}
