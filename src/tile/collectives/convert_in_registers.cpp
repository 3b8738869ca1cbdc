// A conversion that stays within warps. It works on tables with an entry for each thread, so it needs to know nothing
// of how the two layouts' digits relate. In each round, every lane selects a word to send and receives one by a
// shuffle; at the end, it selects each of its own words from those that it received.

#include <algorithm>
#include <set>

#include "src/tile/collectives/conversion.h"

namespace heddle::detail {

namespace {

/// A number for each thread of a group, padded to a power of two.
using Table = std::vector<int>;
/// An entry that does not matter.
constexpr int kAny = -1;

/// Trees of selects on the bits of the thread's number. They share their equal branches, which turns a rotation of n
/// words into a butterfly network of n log n selects.
class SelectTrees {
 public:
  explicit SelectTrees(int leaves) : leaves_(leaves) {}

  /// The node that gives each thread the leaf in its entry.
  int add(const Table& table) {
    if (table.size() == 1) return std::max(table[0], 0);
    const auto half = std::ssize(table) / 2;
    const Table low(table.begin(), table.begin() + half);
    const Table high(table.begin() + half, table.end());
    if (std::ranges::equal(low, high, [](int a, int b) { return a == b || a == kAny || b == kAny; })) {
      Table both(half);
      std::ranges::transform(low, high, both.begin(), [](int a, int b) { return std::max(a, b); });
      return add(both);
    }
    const Node node{static_cast<int>(half), add(low), add(high)};
    const auto [place, is_new] = numbers_.try_emplace(node, leaves_ + selects());
    if (is_new) nodes_.push_back(node);
    return place->second;
  }

  int selects() const { return static_cast<int>(nodes_.size()); }

  /// The values of all nodes, from those of the leaves.
  Values record(Values values, int threads) const {
    std::map<int, Value> is_set;
    for (const Node& node : nodes_) {
      if (!is_set.contains(node.bit)) is_set.emplace(node.bit, (thread_in_role() % threads & node.bit) != 0);
      values.push_back(select(is_set.at(node.bit), values[node.high], values[node.low]));
    }
    return values;
  }

 private:
  struct Node {
    int bit, low, high;
    auto operator<=>(const Node&) const = default;
  };

  int leaves_;
  std::vector<Node> nodes_;
  std::map<Node, int> numbers_;
};

/// Records this thread's entry of a table of numbers below 32.
Value look_up(const Table& table, int threads) {
  const int first = std::max(table[0], 0);
  XorMap linear;
  for (int bit = 0; 1 << bit < std::ssize(table); ++bit)
    linear.add(bit, table[1 << bit] == kAny ? 0 : table[1 << bit] ^ first);
  bool is_linear = true;
  for (int thread = 0; thread < threads; ++thread)
    is_linear &= table[thread] == kAny || table[thread] == (linear(thread) ^ first);
  if (is_linear) return linear(Operand(thread_in_role() % threads)) ^ first;
  SelectTrees trees(kWarpThreads);
  const int root = trees.add(table);
  Values numbers;
  for (int number = 0; number < kWarpThreads; ++number) numbers.push_back(constant(i32, number));
  return trees.record(numbers, threads)[root];
}

/// Where a thread finds an element or a word.
struct Source {
  int thread = kAny, index = kAny;
};
/// One for each thread.
using Sources = std::vector<Source>;

/// Of the threads that hold an element, the one that differs least from `reader`.
Source locate(const Layout& layout, const Shape& place, int reader) {
  const auto number = [&](const std::vector<Digit>& digits) {
    int sum = 0;
    for (int weight = 1; const Digit& digit : digits) {
      const int64_t steps = digit.dim == Digit::kCopies ? reader / weight : place[digit.dim] / digit.stride;
      sum += static_cast<int>(steps % digit.extent) * weight;
      weight *= digit.extent;
    }
    return sum;
  };
  return {reader - reader % layout.threads() + number(layout.thread_digits()), number(layout.slot_digits())};
}

std::vector<Sources> sources_of_slots(const Layout& from, const Layout& to, int threads) {
  std::vector<Shape> origins;
  for (int thread = 0; thread < threads; ++thread) origins.push_back(to.thread_offset(thread));
  std::vector<Sources> sources(to.slots(), Sources(threads));
  for (int slot = 0; slot < to.slots(); ++slot) {
    const Shape offset = to.slot_offset(slot);
    for (int thread = 0; thread < threads; ++thread) {
      const Shape place = added(origins[thread], offset);
      if (is_inside(place, to.shape())) sources[slot][thread] = locate(from, place, thread);
    }
  }
  return sources;
}

/// Narrow elements that travel together.
struct Words {
  int length = 1;
  /// The slots that make up each word that is sent.
  std::vector<std::vector<int>> sent;
  /// For each word of the result.
  std::vector<Sources> sources;
};

/// Nothing unless each run of so many slots comes from one thread.
std::optional<Words> in_words(const std::vector<Sources>& slots, int length) {
  if (slots.size() % length != 0) return std::nullopt;
  Words words{.length = length};
  std::map<std::vector<int>, int> numbers;
  for (size_t first = 0; first < slots.size(); first += length) {
    Sources& sources = words.sources.emplace_back(slots[first].size());
    for (size_t thread = 0; thread < sources.size(); ++thread) {
      Source& word = sources[thread];
      std::vector<int> parts;
      for (size_t slot = first; slot < first + length; ++slot) {
        const Source& part = slots[slot][thread];
        if (word.thread == kAny) word.thread = part.thread;
        if (part.thread != kAny && part.thread != word.thread) return std::nullopt;
        parts.push_back(std::max(part.index, 0));
      }
      if (word.thread == kAny) continue;
      const auto [place, is_new] = numbers.try_emplace(parts, static_cast<int>(words.sent.size()));
      if (is_new) words.sent.push_back(parts);
      word.index = place->second;
    }
  }
  return words;
}

Words in_longest_words(const std::vector<Sources>& slots, DType type) {
  for (int length = type == boolean ? 1 : 32 / type.bits(); length > 1 && length * type.bits() >= 8; length /= 2) {
    if (std::optional<Words> words = in_words(slots, length)) return *words;
  }
  return *in_words(slots, 1);
}

/// In round r, a lane receives its word r ^ skew(lane). The skew spreads the requests of a round over the senders,
/// since each can send only one word.
XorMap choose_skew(const std::vector<Sources>& words) {
  XorMap skew;
  for (int bit = 0; 2 << bit <= std::min<int64_t>(kWarpThreads, std::ssize(words[0])); ++bit) {
    const auto clashes = [&](int flipped) {
      std::set<std::pair<int, int>> requests;
      std::set<int> senders;
      for (int lane = 0; lane < 2 << bit; ++lane) {
        const Source& source = words[skew(lane) ^ (lane >> bit != 0 ? flipped : 0)][lane];
        requests.emplace(source.thread, source.index);
        senders.insert(source.thread);
      }
      return requests.size() - senders.size();
    };
    int best = 0;
    for (int flipped = 1; std::ssize(words) % (2 * flipped) == 0; flipped *= 2) {
      if (clashes(flipped) < clashes(best)) best = flipped;
    }
    skew.add(bit, best);
  }
  return skew;
}

class Schedule {
 public:
  Schedule(Words words, int threads) : words_(std::move(words)), threads_(threads) {
    const Table blank(std::bit_ceil(static_cast<unsigned>(threads)), kAny);
    const XorMap skew = choose_skew(words_.sources);
    std::vector<Table> arrivals(words_.sources.size(), blank);
    for (int round = 0; round < std::ssize(arrivals); ++round) {
      const size_t first = transfers_.size();
      for (int thread = 0; thread < threads; ++thread) {
        const int word = round ^ skew(thread);
        const auto [sender, wanted] = words_.sources[word][thread];
        if (sender == kAny) continue;
        // A sender that is already taken answers in a further shuffle.
        size_t turn = first;
        while (turn < transfers_.size() && !transfers_[turn].can_send(sender, wanted)) ++turn;
        if (turn == transfers_.size()) transfers_.push_back({blank, blank});
        transfers_[turn].sent[sender] = wanted;
        transfers_[turn].distance[thread] = sender ^ thread;
        arrivals[word][thread] = static_cast<int>(turn);
      }
    }
    sending_ = SelectTrees(static_cast<int>(words_.sent.size()));
    for (Transfer& transfer : transfers_) transfer.node = sending_.add(transfer.sent);
    receiving_ = SelectTrees(static_cast<int>(transfers_.size()));
    for (const Table& table : arrivals) results_.push_back(receiving_.add(table));
  }

  /// Shared memory costs a store and a load for each word, its addresses and two syncs, and takes up room.
  bool beats_memory() const {
    const auto shuffles = std::ranges::count_if(transfers_, &Transfer::moves);
    const auto words = static_cast<int64_t>(std::max(words_.sent.size(), results_.size()));
    return shuffles == 0 || 2 * shuffles + sending_.selects() + receiving_.selects() <= 7 * words + 32;
  }

  Values record(const Fragment& from) const {
    const Values given = from.values();
    Values words;
    for (const std::vector<int>& slots : words_.sent) {
      Values parts;
      for (const int slot : slots) parts.push_back(given[slot]);
      words.push_back(words_.length == 1 ? parts[0] : pack(parts));
    }
    const Values sent = sending_.record(words, threads_);
    std::map<Table, Value> senders;
    Values arrived;
    for (const Transfer& transfer : transfers_) {
      if (transfer.moves() && !senders.contains(transfer.distance))
        senders.emplace(transfer.distance, lane_index() ^ look_up(transfer.distance, threads_));
      const Value& word = sent[transfer.node];
      arrived.push_back(transfer.moves() ? shuffle(word, senders.at(transfer.distance)) : word);
    }
    const Values received = receiving_.record(arrived, threads_);
    Values values;
    for (const int node : results_) {
      for (const Value& part : words_.length == 1 ? Values{received[node]} : unpack(received[node], from.type()))
        values.push_back(part);
    }
    return values;
  }

 private:
  /// One shuffle: the word that each thread sends, and the bits in which its sender's lane differs from its own.
  struct Transfer {
    Table sent, distance;
    int node = 0;

    bool can_send(int thread, int word) const { return sent[thread] == kAny || sent[thread] == word; }
    bool moves() const { return std::ranges::max(distance) > 0; }
  };

  Words words_;
  int threads_;
  std::vector<Transfer> transfers_;
  SelectTrees sending_{0}, receiving_{0};
  std::vector<int> results_;
};

}  // namespace

std::optional<Values> convert_in_registers(const Fragment& from, const Layout& to) {
  const int threads = std::max(from.layout().threads(), to.threads());
  const bool can_shuffle =
      threads % kWarpThreads == 0 || (kWarpThreads % threads == 0 && has_whole_warps(from.layout()));
  const int range = can_shuffle ? kWarpThreads : 1;
  const std::vector<Sources> slots = sources_of_slots(from.layout(), to, threads);
  for (const Sources& sources : slots) {
    for (int thread = 0; thread < threads; ++thread) {
      if (sources[thread].thread != kAny && sources[thread].thread / range != thread / range) return std::nullopt;
    }
  }
  const Schedule schedule(in_longest_words(slots, from.type()), threads);
  return schedule.beats_memory() ? std::optional(schedule.record(from)) : std::nullopt;
}

}  // namespace heddle::detail
