// Each SM takes an equal run of rows. One warp streams them through a ring in shared memory. Weights do not depend on
// the previous kernel, so with dependent launch (PDL) it starts while that one still runs, and memory never idles. The
// other warps wait for the previous kernel, and split K: each thread keeps its own columns of the vector in registers.

#include "samples/llama/matvec.h"

#include <algorithm>

namespace llama {

namespace {

/// A stage of the ring is two pairs of rows, by one panel of columns.
constexpr int kRows = 4, kMostWarps = 8, kWarpColumns = hd::kWarpThreads * kVector;
constexpr int kColumnBytes = kRows * 2, kMostRingBytes = 96 * 1024;
/// It bounds the partial sums in shared memory.
constexpr int kMostGroupsPerBlock = 256;

int divide_up(int64_t a, int64_t b) { return static_cast<int>((a + b - 1) / b); }

/// The sums over a warp of `kRows` values. Lanes 8 i to 8 i + 7 get sum i. At first each lane hands over the values
/// that it will not keep, which takes 6 shuffles in place of 20.
hd::Value sum_rows(Values sums) {
  for (int distance = 16; sums.size() > 1; distance /= 2) {
    const hd::Value is_upper = (hd::lane_index() & distance) != 0;
    const size_t half = sums.size() / 2;
    Values kept;
    for (size_t low = 0; low < half; ++low) {
      const hd::Value given = select(is_upper, sums[low], sums[low + half]);
      kept.push_back(select(is_upper, sums[low + half], sums[low]) + shuffle(given, distance, hd::Shuffle::butterfly));
    }
    sums = std::move(kept);
  }
  return reduce_lanes(sums[0], hd::fold::sum, hd::kWarpThreads / kRows);
}

class MatvecKernel {
 public:
  explicit MatvecKernel(const Matvec& matvec)
      : matvec_(matvec),
        has_tma_(hd::target().has(hd::Feature::tma)),
        rows_(static_cast<int>(matvec.matrix.shape()[0])),
        cols_(static_cast<int>(matvec.matrix.shape()[1])),
        panels_(divide_up(cols_, int64_t{kMostWarps} * kWarpColumns)),
        warps_(divide_up(cols_, int64_t{panels_} * kWarpColumns)),
        groups_(divide_up(rows_, kRows)),
        sms_(hd::target().sm_count),
        blocks_(sms_ * divide_up(groups_, int64_t{sms_} * kMostGroupsPerBlock)) {}

  void record() {
    hd::block((warps_ + 1) * hd::kWarpThreads, {.per_sm = 2});
    hd::grid(blocks_);
    partial_sums_ = hd::shared("partial_sums", hd::f32, {divide_up(groups_, blocks_) * kRows, warps_});
    squares_ = hd::shared("squares", hd::f32, {warps_});
    // The next kernel's ring must fit on the SM beside this one, and a third had better not.
    const int room = std::min(kMostRingBytes, hd::target().shared_bytes * 3 / 7);
    const int stages = std::min(divide_up(groups_, blocks_) * panels_, room / (panel_columns() * kColumnBytes));
    ring_ = hd::shared("ring", matvec_.matrix.type, {stages, kRows, panel_columns()});
    const hd::Pipeline pipeline("weights", {.producer = has_tma_ ? hd::tma(ring_) : hd::async_copiers(1, ring_),
                                            .consumer = hd::warp_readers(warps_)});
    const hd::NamedBarrier summed("summed", warps_ * hd::kWarpThreads);
    hd::release_next_kernel();
    first_group_ = hd::block_index() * groups_ / blocks_;
    own_groups_ = (hd::block_index() + 1) * groups_ / blocks_ - first_group_;
    hd::if_(hd::warp_index() == warps_, [&] { stream_weights(pipeline); }, [&] { multiply(pipeline, summed); });
  }

 private:
  int panel_columns() const { return std::min(cols_, warps_ * kWarpColumns); }
  hd::Value own_column(int panel) const { return hd::thread_index() * kVector + panel * panel_columns(); }

  /// Rows in the order that a block takes them: each beside its partner.
  hd::Value row_at(const hd::Value& place) const {
    const int distance = matvec_.pair_distance;
    const hd::Value pair = first_group_ * 2 + place / 2;
    return pair + (pair / distance + place % 2) * distance;
  }

  hd::Value columns_of(const hd::Value& step) const {
    return assume_multiple(min(cols_ - step % panels_ * panel_columns(), panel_columns()), kVector);
  }

  /// Where the rows run out, the last stands in.
  hd::View source(const hd::Value& step, int row) const {
    const hd::Value clamped = min(row_at(step / panels_ * kRows + row), rows_ - 1);
    const hd::Operand columns = has_tma_ ? hd::Operand(columns_of(step)) : hd::Operand(panel_columns());
    return matvec_.matrix(clamped, hd::range(step % panels_ * panel_columns(), columns));
  }

  void stream_weights(const hd::Pipeline& pipeline) const {
    const hd::Value steps = own_groups_ * panels_;
    hd::Slot slot = pipeline.producer();
    hd::for_(steps, [&](const hd::Value& step) {
      if (has_tma_) {
        slot.acquire({.extra_bytes = (columns_of(step) - panel_columns()) * kColumnBytes});
        // Weights leave L2 first, so that the KV cache may stay.
        for (int row = 0; row < kRows; ++row) {
          bulk_load(source(step, row), ring_(slot.index(), row), slot.full(),
                    {.issuer = hd::Issuer::caller,
                     .arrive = false,
                     .eviction = hd::Eviction::first,
                     .when = hd::elect_one()});
        }
      } else {
        slot.acquire();
        for (int row = 0; row < kRows; ++row)
          copy_async(source(step, row), ring_(slot.index(), row), {.threads = hd::kWarpThreads});
      }
      slot.commit();
      ++slot;
    });
  }

  /// This thread's columns of the vector, for each panel. A norm's scale is left for the end, so that nobody waits for
  /// the sum of squares.
  std::vector<Values> load_vector() const {
    std::vector<Values> weights;
    for (int panel = 0; matvec_.norm && panel < panels_; ++panel)
      weights.push_back(matvec_.norm->load_run({own_column(panel)}, kVector));
    hd::wait_for_previous_kernel();
    std::vector<Values> vector;
    vector.reserve(panels_);
    for (int panel = 0; panel < panels_; ++panel) vector.push_back(matvec_.load_vector(own_column(panel)));
    if (!matvec_.norm) return vector;

    hd::Var squares(0.0F);
    std::vector<Values> weighted(panels_);
    for (int panel = 0; panel < panels_; ++panel) {
      for (int index = 0; index < kVector; ++index) {
        squares = fma(vector[panel][index], vector[panel][index], squares);
        weighted[panel].push_back(vector[panel][index] * weights[panel][index].to(hd::f32));
      }
    }
    squares_.store({hd::warp_index()}, reduce_lanes(squares, hd::fold::sum), {.when = hd::lane_index() == 0});
    return weighted;
  }

  void multiply(const hd::Pipeline& pipeline, const hd::NamedBarrier& summed) const {
    const int threads = warps_ * hd::kWarpThreads;
    std::vector<Epilogue> epilogues;
    for (int first = 0; first < divide_up(groups_, blocks_) * 2; first += threads)
      epilogues.push_back(matvec_.prepare(row_at((hd::thread_index() + first) * 2)));
    const std::vector<Values> vector = load_vector();

    hd::Slot slot = pipeline.consumer();
    hd::for_(own_groups_, [&](const hd::Value& group) {
      std::vector<hd::Var> sums(kRows, hd::Var(0.0F));
      for (int panel = 0; panel < panels_; ++panel) {
        slot.wait();
        const hd::Operand is_inside =
            (panel + 1) * warps_ * kWarpColumns <= cols_ ? hd::Operand(true) : own_column(panel) < cols_;
        for (int row = 0; row < kRows; ++row) {
          const Values weights =
              convert(ring_.load_run({slot.index(), row, own_column(0)}, kVector, {.when = is_inside}), hd::f32);
          for (int index = 0; index < kVector; ++index)
            sums[row] = fma(weights[index], vector[panel][index], sums[row]);
        }
        slot.release();
        ++slot;
      }
      const int lanes = hd::kWarpThreads / kRows;
      partial_sums_.store({group * kRows + hd::lane_index() / lanes, hd::warp_index()},
                          sum_rows({sums[0].get(), sums[1].get(), sums[2].get(), sums[3].get()}),
                          {.when = hd::lane_index() % lanes == 0});
    });
    summed.sync();

    for (int round = 0; round < std::ssize(epilogues); ++round) {
      const hd::Value place = (hd::thread_index() + round * threads) * 2;
      hd::if_((place < own_groups_ * kRows) & (row_at(place) < rows_), [&] {
        const hd::Value scale = matvec_.norm ? rsqrt(total(squares_) / cols_ + matvec_.eps) : hd::constant(hd::f32, 1);
        epilogues[round](total(partial_sums_[place]) * scale, total(partial_sums_[place + 1]) * scale);
      });
    }
  }

  /// Of one number from each warp.
  hd::Value total(const hd::View& parts) const {
    hd::Var sum(0.0F);
    for (const hd::Value& part : parts.load_run({0}, warps_)) sum += part;
    return sum.get();
  }

  const Matvec& matvec_;
  const bool has_tma_;
  /// A group is `kRows` rows.
  const int rows_, cols_, panels_, warps_, groups_, sms_, blocks_;
  hd::Operand first_group_ = 0, own_groups_ = 0;
  hd::View ring_, partial_sums_, squares_;
};

}  // namespace

void record_matvec(const Matvec& matvec) { MatvecKernel(matvec).record(); }

}  // namespace llama
