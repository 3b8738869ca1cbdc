// Elements become unsigned keys that rise in the order wanted, with their positions below them to break ties. A bitonic
// network sorts the keys, and reductions find the least.

#include "heddle/tile/sort.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "heddle/tile/rearrange.h"
#include "runtime/support.h"
#include "src/tile/collectives/partials.h"
#include "src/tile/collectives/workspace.h"

namespace heddle {

using namespace detail;

namespace {

/// The words of one element's key, the most significant first.
using Key = Values;

Value all_ones(DType type) { return ~constant(type, 0); }

Value precedes(const Key& a, const Key& b) {
  return a.size() == 1 ? a[0] < b[0] : (a[0] < b[0]) | ((a[0] == b[0]) & (a[1] < b[1]));
}

Key chosen(const Operand& condition, const Key& a, const Key& b) {
  Key key;
  for (size_t word = 0; word < a.size(); ++word) key.push_back(select(condition, a[word], b[word]));
  return key;
}

Key lesser(const Key& a, const Key& b) { return a.size() == 1 ? Key{min(a[0], b[0])} : chosen(precedes(a, b), a, b); }
Key greater(const Key& a, const Key& b) { return a.size() == 1 ? Key{max(a[0], b[0])} : chosen(precedes(a, b), b, a); }

/// A key that comes after every element's.
Key last_key(const Key& like) {
  Key key;
  for (const Value& word : like) key.push_back(all_ones(word.type()));
  return key;
}

struct Ordering {
  bool descending = false, with_positions = true;
  /// A NaN counts as the least, and not as the greatest.
  bool nan_is_least = false;
};

/// Between elements and their keys.
class KeyCode {
 public:
  KeyCode(const Fragment& fragment, int dim, const Ordering& ordering, const char* verb, SourceLine at)
      : type_(fragment.type()), dim_(dim), ordering_(ordering) {
    check_spread(fragment, verb, at);
    check_dimension(fragment.layout(), dim, at);
    if (type_ == boolean || type_.bits() < (type_.is_float() ? 16 : 8))
      fail(at, "cannot {} {}: that type has no arithmetic; convert it with .to() first", verb, fragment);
    if (ordering.with_positions) position_bits_ = std::bit_width(static_cast<uint64_t>(fragment.shape()[dim]));
    word_ = type_.bits() + position_bits_ <= 32 ? u32 : u64;
    if (word_ == u64 && ordering.with_positions) position_bits_ = 32;
  }

  /// A fragment for each word of the keys.
  std::vector<Fragment> encode(const Fragment& fragment) const {
    const Layout& layout = fragment.layout();
    const Values positions = layout.is_splat() ? Values{constant(i32, 0)} : coordinates(layout, dim_).values();
    Partials keys;
    for (const Value& element : fragment.values()) {
      const Value rank = rank_of(element).to(word_);
      const Value position = positions[keys.size()].to(u32);
      if (!ordering_.with_positions) {
        keys.emplace_back(Key{rank}, true);
      } else {
        keys.emplace_back(type_.bits() == 64 ? Key{rank, position} : Key{rank << position_bits_ | position}, true);
      }
    }
    return fragments_of(layout, keys);
  }

  Fragment elements(const std::vector<Fragment>& keys) const {
    return map(keys[0], [&](const Operand& word) {
      return element_of((word >> (keys.size() == 1 ? position_bits_ : 0)).to(unsigned_type(type_.bits())));
    });
  }

  Ranked decode(const std::vector<Fragment>& keys) const {
    const auto mask = static_cast<int64_t>(low_bits(position_bits_));
    return {elements(keys), map(keys.back(), [&](const Operand& word) { return (word & mask).to(i32); })};
  }

 private:
  Value sign_bit() const { return constant(unsigned_type(type_.bits()), uint64_t{1} << (type_.bits() - 1)); }

  Value rank_of(const Value& element) const {
    const Value sign = sign_bit();
    const Value ones = all_ones(sign.type());
    const Value bits = element.bitcast(sign.type());
    Operand rank = type_.is_signed() ? bits ^ sign : bits;
    if (type_.is_float()) {
      const Value is_nan = element != element;  // NOLINT(misc-redundant-expression)
      rank = select(is_nan, ordering_.nan_is_least ? ~ones : ones, bits ^ select(bits >= sign, ones, sign));
    }
    return ordering_.descending ? ~rank : rank.value();
  }

  Value element_of(const Value& given) const {
    const Value sign = sign_bit();
    const Value rank = ordering_.descending ? ~given : given;
    if (type_.is_float()) return (rank ^ select(rank >= sign, sign, all_ones(sign.type()))).bitcast(type_);
    return (type_.is_signed() ? rank ^ sign : rank).bitcast(type_);
  }

  DType type_, word_;
  int dim_;
  Ordering ordering_;
  int position_bits_ = 0;
};

/// Each slot's key, with padding last in its line.
std::vector<Key> keys_of(const std::vector<Fragment>& words, int dim) {
  std::vector<Key> keys;
  for (const Partial& slot : slots_of(words, dim, dim + 1))
    keys.push_back(chosen(slot.present, slot.get(), last_key(slot.get())));
  return keys;
}

std::vector<Fragment> words_of(const Layout& layout, const std::vector<Key>& keys) {
  Partials slots;
  for (const Key& key : keys) slots.emplace_back(key, true);
  return fragments_of(layout, slots);
}

/// A layout in which each bit of a position along `dim` belongs to one digit: this one, if it is so already.
Layout binary_along(const Layout& layout, int dim) {
  const auto is_binary = [&](const Digit& digit, bool may_end) {
    return digit.dim != dim || std::has_single_bit(static_cast<unsigned>(digit.extent)) ||
           (may_end && digit.stride * digit.extent == reach(layout)[dim]);
  };
  if (std::ranges::all_of(layout.thread_digits(), [&](const Digit& digit) { return is_binary(digit, false); }) &&
      std::ranges::all_of(layout.slot_digits(), [&](const Digit& digit) { return is_binary(digit, true); })) {
    return layout;
  }
  std::vector<Digit> threads;
  int64_t span = 1;
  for (const Digit& digit : layout.thread_digits()) {
    if (digit.dim != dim) {
      threads.push_back(digit);
      continue;
    }
    const int binary = digit.extent & -digit.extent;
    threads.push_back({binary, dim, span});
    threads.push_back({digit.extent / binary});
    span *= binary;
  }
  std::vector<Digit> slots = layout.slot_digits();
  std::erase_if(slots, [&](const Digit& digit) { return digit.dim == dim; });
  slots.push_back({static_cast<int>(divide_up(layout.shape()[dim], span)), dim, span});
  Shape covered = reach(layout);
  covered[dim] = round_up(layout.shape()[dim], span);
  return Layout(covered, threads, slots).cropped(layout.shape());
}

/// The bitonic network in which every comparison puts the lesser key first. Positions past the last slot would never
/// move, so they are left out.
class SortingNetwork {
 public:
  SortingNetwork(const std::vector<Fragment>& words, int dim, const std::optional<View>& scratch, SourceLine at)
      : layout_(words[0].layout()), dim_(dim), scratch_(scratch), at_(at), keys_(keys_of(words, dim)) {
    for (const ThreadDigit& digit : weighted_digits(layout_)) {
      for (int step = 1; digit.dim == dim && step < digit.extent; step *= 2)
        thread_bits_.push_back({{2, dim, digit.stride * step}, digit.weight * step, digit.in_warp});
    }
  }

  std::vector<Fragment> sorted() {
    for (int64_t half = 1; half < layout_.shape()[dim_]; half *= 2) {
      compare(2 * half - 1, half);
      for (int64_t distance = half / 2; distance > 0; distance /= 2) compare(distance, distance);
    }
    return words_of(layout_, keys_);
  }

 private:
  /// Orders each position with the one that differs from it in the bits of `flipped`, of which `top` is the highest.
  void compare(int64_t flipped, int64_t top) {
    std::vector<ThreadDigit> crossed;
    std::optional<Value> is_upper;
    for (const ThreadDigit& bit : thread_bits_) {
      if ((flipped & bit.stride) == 0) continue;
      crossed.push_back(bit);
      flipped ^= bit.stride;
      if (bit.stride == top) is_upper.emplace(bit.own() != 0);
    }
    const std::vector<Key> theirs = of_partner(crossed);
    std::vector<Key> next;
    for (int slot = 0; slot < layout_.slots(); ++slot) {
      Shape offset = layout_.slot_offset(slot);
      const bool is_upper_slot = (offset[dim_] & top) != 0;
      offset[dim_] ^= flipped;
      const int other = layout_.slot_at(offset);
      const Key& own = keys_[slot];
      if (other < 0) {
        next.push_back(own);
      } else if (is_upper) {
        next.push_back(chosen(precedes(own, theirs[other]) != *is_upper, own, theirs[other]));
      } else {
        next.push_back(is_upper_slot ? greater(theirs[other], own) : lesser(own, theirs[other]));
      }
    }
    keys_ = std::move(next);
  }

  /// The keys of the thread that differs from this one in these bits.
  std::vector<Key> of_partner(const std::vector<ThreadDigit>& bits) const {
    if (bits.empty()) return keys_;
    if (!std::ranges::all_of(bits, &ThreadDigit::in_warp)) return through_memory(bits);
    int lanes = 0;
    for (const ThreadDigit& bit : bits) lanes |= bit.weight;
    std::vector<Key> theirs;
    for (const Key& key : keys_) theirs.push_back(Partial(key, true).shuffled(lanes, Shuffle::butterfly).get());
    return theirs;
  }

  std::vector<Key> through_memory(const std::vector<ThreadDigit>& bits) const {
    const Workspace workspace(layout_, scratch_, "sort", at_);
    const int threads = layout_.threads();
    std::vector<Workspace::Array> wanted;
    for (const Value& word : keys_[0]) wanted.push_back({word.type(), int64_t{threads} * layout_.slots()});
    const std::vector<View> arrays = workspace.arrays(wanted);
    const Value own = thread_in_role() % threads;
    Operand partner = own;
    for (const ThreadDigit& bit : bits) partner = partner + (1 - 2 * bit.own()) * bit.weight;
    for (int slot = 0; slot < layout_.slots(); ++slot) {
      for (size_t word = 0; word < arrays.size(); ++word) arrays[word].store({own + slot * threads}, keys_[slot][word]);
    }
    workspace.sync();
    std::vector<Key> theirs(keys_.size());
    for (int slot = 0; slot < layout_.slots(); ++slot) {
      for (const View& array : arrays) theirs[slot].push_back(array.load({partner + slot * threads}));
    }
    workspace.sync();
    return theirs;
  }

  Layout layout_;
  int dim_;
  std::optional<View> scratch_;
  SourceLine at_;
  std::vector<Key> keys_;
  std::vector<ThreadDigit> thread_bits_;
};

std::vector<Fragment> converted(const std::vector<Fragment>& words, const Layout& layout,
                                const std::optional<View>& scratch) {
  std::vector<Fragment> results;
  results.reserve(words.size());
  for (const Fragment& word : words) results.push_back(convert_layout(word, layout, {scratch}));
  return results;
}

std::vector<Fragment> sorted_keys(const Fragment& fragment, int dim, const KeyCode& code,
                                  const std::optional<View>& scratch, SourceLine at) {
  const Fragment binary = convert_layout(fragment, binary_along(fragment.layout(), dim), {scratch});
  return converted(SortingNetwork(code.encode(binary), dim, scratch, at).sorted(), fragment.layout(), scratch);
}

/// The first `k` keys of each line, by taking out the least `k` times.
std::vector<Fragment> least_keys(const std::vector<Fragment>& words, int dim, const Layout& result,
                                 const std::optional<View>& scratch) {
  const Layout& layout = words[0].layout();
  const int64_t k = result.shape()[dim];
  const Value own_place = layout.thread_offset(thread_in_role())[dim].value();
  const int64_t last_place = layout.thread_offset(layout.threads() - 1)[dim];
  const auto spread = [](const std::vector<Fragment>& lines, const Layout& over, int along) {
    const Partials slots = slots_of(lines, 0, 0);
    std::vector<Key> keys;
    for (int slot = 0; slot < over.slots(); ++slot) {
      Shape offset = over.slot_offset(slot);
      offset.erase(offset.begin() + along);
      keys.push_back(slots[lines[0].layout().slot_at(offset)].get());
    }
    return keys;
  };
  std::vector<Key> left = keys_of(words, dim);
  std::vector<Key> found(result.slots(), left[0]);
  for (int64_t place = 0; place < k; ++place) {
    const std::vector<Fragment> least = reduce(words_of(layout, left), dim, lesser, {scratch});
    std::vector<Key> next;
    for (const Key& key : spread(least, result, dim)) {
      const Key& before = found[next.size()];
      const int64_t wanted = place - result.slot_offset(static_cast<int>(next.size()))[dim];
      next.push_back(wanted < 0 || wanted > last_place ? before : chosen(own_place == wanted, key, before));
    }
    found = std::exchange(next, {});
    // No two keys of a line are equal, since the last word has the position.
    for (const Key& key : spread(least, layout, dim)) {
      const Key& own = left[next.size()];
      next.push_back(chosen(own.back().to(u32) == key.back().to(u32), last_key(own), own));
    }
    left = std::move(next);
  }
  return words_of(result, found);
}

Ranked first_of_each_line(const Fragment& fragment, int dim, const Ordering& ordering, const ExchangeOptions& options,
                          SourceLine at) {
  const CallSite site(at);
  const KeyCode code(fragment, dim, ordering, "rank", site.line());
  return code.decode(reduce(code.encode(fragment), dim, lesser, {options.scratch}));
}

}  // namespace

Fragment sort(const Fragment& fragment, int dim, const SortOptions& options, SourceLine at) {
  const CallSite site(at);
  const KeyCode code(fragment, dim, {.descending = options.descending, .with_positions = false}, "sort", site.line());
  return code.elements(sorted_keys(fragment, dim, code, options.scratch, site.line()));
}

Ranked argsort(const Fragment& fragment, int dim, const SortOptions& options, SourceLine at) {
  const CallSite site(at);
  const KeyCode code(fragment, dim, {.descending = options.descending}, "sort", site.line());
  return code.decode(sorted_keys(fragment, dim, code, options.scratch, site.line()));
}

Ranked top_k(const Fragment& fragment, int dim, int k, const ExchangeOptions& options, SourceLine at) {
  const CallSite site(at);
  const KeyCode code(fragment, dim, {.descending = true}, "rank", site.line());
  Shape shape = fragment.shape();
  const int64_t length = std::exchange(shape[dim], k);
  if (k < 1 || k > length) {
    fail(site.line(), "cannot take the top {} along dimension {} of {}: k must be from 1 to {}", k, dim, fragment,
         length);
  }
  const Layout result = fragment.layout().cropped(shape);
  // A round of taking the least costs about what two stages of the network do.
  const int levels = std::bit_width(static_cast<uint64_t>(length - 1));
  if (2 * k <= levels * (levels + 1) / 2)
    return code.decode(least_keys(code.encode(fragment), dim, result, options.scratch));
  const Ranked all = code.decode(sorted_keys(fragment, dim, code, options.scratch, site.line()));
  return {with_slots_of(result, all.values), with_slots_of(result, all.indices)};
}

Ranked argmax(const Fragment& fragment, int dim, const ExchangeOptions& options, SourceLine at) {
  return first_of_each_line(fragment, dim, {.descending = true}, options, at);
}

Ranked argmin(const Fragment& fragment, int dim, const ExchangeOptions& options, SourceLine at) {
  return first_of_each_line(fragment, dim, {.nan_is_least = true}, options, at);
}

}  // namespace heddle
