// Calls of the device runtime's printf and assert. Their texts travel as attributes, a byte each, ended by a zero.

#include <algorithm>

#include "src/ir/table/table.h"

namespace heddle::ir {

namespace {

/// Declares the attributes after the first as an array in global memory, whose address the instruction's PTX then has
/// in the register `text`.
Instruction with_text(const Attributes& a, const char* prototype) {
  if (a.size() < 2 || a.back() != 0 || std::any_of(a.begin() + 1, a.end(), [](int64_t b) { return b < 0 || b > 255; }))
    throw std::out_of_range("attribute");
  const std::string bytes = detail::join(std::span(a).subspan(1));
  const std::string name = format("__heddle_text_{}_{}_{:x}", a[0], a.size(), detail::checksum(bytes));
  return {.ptx = format(".reg .b64 text; cvta.global.u64 text, {};", name),
          .preamble =
              format(".extern .func {};\n.global .align 1 .b8 {}[{}] = {{{}}};", prototype, name, a.size() - 1, bytes)};
}

// {values, a format for printf}: 64 bits for each value
Instruction print(const Attributes& a) {
  const int64_t count = a.at(0);
  if (count < 0 || count > 32) throw std::out_of_range("attribute");
  Instruction made = with_text(a, "(.param .b32 status) vprintf(.param .b64 pattern, .param .b64 values)");
  std::string stores;
  for (int64_t index = 0; index < count; ++index) stores += format(" st.local.b64 [packed+{}], ${};", 8 * index, index);
  made.ptx = format(
      "{{ {} .local .align 8 .b8 packed[{}];{} .reg .b64 where; cvta.local.u64 where, packed; "
      ".param .b64 pattern; .param .b64 values; .param .b32 status; "
      "st.param.b64 [pattern], text; st.param.b64 [values], where; call (status), vprintf, (pattern, values); }}",
      made.ptx, 8 * std::max<int64_t>(count, 1), stores);
  made.operands.assign(count, u64);
  return made;
}

// {line, the message, the file, the kernel's name}
Instruction assert_failed(const Attributes& a) {
  Instruction made = with_text(a,
                               "__assertfail(.param .b64 message, .param .b64 file, .param .b32 line, "
                               ".param .b64 name, .param .b64 width)");
  const auto start = a.begin() + 1;
  if (std::count(start, a.end(), 0) != 3) throw std::out_of_range("attribute");
  const auto file = std::find(start, a.end(), 0) + 1;
  const auto name = std::find(file, a.end(), 0) + 1;
  made.ptx = format(
      "{{ {} .reg .b64 second, third; add.u64 second, text, {}; add.u64 third, text, {}; "
      ".param .b64 message; .param .b64 file; .param .b32 line; .param .b64 name; .param .b64 width; "
      "st.param.b64 [message], text; st.param.b64 [file], second; st.param.b32 [line], {}; "
      "st.param.b64 [name], third; st.param.b64 [width], 1; call __assertfail, (message, file, line, name, width); }}",
      made.ptx, file - start, name - start, a[0]);
  return made;
}

std::vector<Family> debug_families() { return {{"print", print}, {"assert_failed", assert_failed}}; }

const TablePart kPart(debug_families);

}  // namespace
}  // namespace heddle::ir
