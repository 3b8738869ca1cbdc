#include <bit>
#include <clocale>
#include <cstdio>

#include "runtime/support.h"
#include "src/ir/text.h"
#include "src/sim/models/models.h"

namespace heddle::sim {

namespace {

/// The first text that an instruction's attributes spell.
std::string text_of(const Step& step) { return ir::spelt_texts(std::span(step.site.entry->attributes).subspan(1))[0]; }

/// With a decimal point, whatever locale the host program has set.
void print_float(const std::string& conversion, double number) {
  static auto* const kPlain = newlocale(LC_ALL_MASK, "C", nullptr);
  auto* const hosts = uselocale(kPlain);
  std::printf(conversion.c_str(), number);
  uselocale(hosts);
}

// {values, a format for printf}
void print(Step& step) {
  const std::string text = text_of(step);
  size_t operand = 0;
  for (size_t next = 0; next < text.size(); ++next) {
    if (text[next] != '%' || text[next + 1] == '%') {
      std::fputc(text[next], stdout);
      if (text[next] == '%') ++next;
      continue;
    }
    const size_t end = text.find_first_not_of("-+#.0123456789l", next + 1);
    if (end == std::string::npos || std::string_view("duxXoefg").find(text[end]) == std::string_view::npos ||
        operand == step.attribute<size_t>(0)) {
      detail::fail(step.site.op->line, "the format \"{}\" must have one conversion of a number for each operand", text);
    }
    const std::string conversion = text.substr(next, end + 1 - next);
    const uint64_t bits = step.operand(operand++);
    if (text[end] >= 'e' && text[end] <= 'g') {
      print_float(conversion, std::bit_cast<double>(bits));
    } else {
      std::printf(conversion.c_str(), static_cast<unsigned long long>(bits));
    }
    next = end;
  }
  std::fflush(stdout);
}

// {line, the message, the file, the kernel's name}
void assert_failed(Step& step) {
  step.engine.abort({.kind = Finding::Kind::assertion,
                     .message = "an assertion failed: " + text_of(step),
                     .parties = {step.engine.party(step.thread().event(), "finds it false")},
                     .fix = "print the values behind the condition, and mend the kernel or its input"});
}

Models debug_models() { return {{"print", print}, {"assert_failed", assert_failed}}; }

const ModelSet kModels(debug_models);

}  // namespace
}  // namespace heddle::sim
