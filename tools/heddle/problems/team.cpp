#include "tools/heddle/problems/team.h"

#include <chrono>
#include <filesystem>
#include <thread>

#include "tools/heddle/files/files.h"

namespace heddle::tool {

namespace fs = std::filesystem;

namespace {

constexpr int kPatienceSeconds = 120;

std::string await_file(const std::string& path) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(kPatienceSeconds);
  while (!fs::exists(path)) {
    if (std::chrono::steady_clock::now() > deadline)
      detail::fail("member 0 has not written {} in {} seconds", path, kPatienceSeconds);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return read_file(path);
}

Team meet(const Request& request, const Device& device, int count) {
  const std::string& path = request.rendezvous;
  if (request.member >= count) detail::fail("there is no member {} in a team of {}", request.member, count);
  if (count == 1) return start_nvshmem(device, nvshmem_unique_id(), 0, 1);
  if (path.empty()) {
    detail::fail(
        "on GPUs, devices={} takes as many processes: start each with its own --member and --device cuda:N, and the "
        "same --rendezvous FILE. Or give devices=1, or --device sim",
        count);
  }
  if (request.member > 0) return start_nvshmem(device, await_file(path), request.member, count);
  if (fs::exists(path)) detail::fail("{} exists already; --rendezvous needs a new file, which it removes again", path);
  const std::string id = nvshmem_unique_id();
  write_file(path, id);
  const auto remove = [](const std::string* written) {
    std::error_code ignored;
    fs::remove(*written, ignored);
  };
  const std::unique_ptr<const std::string, decltype(remove)> until_started(&path, remove);
  return start_nvshmem(device, id, 0, count);
}

}  // namespace

std::vector<Team> open_team(const Request& request, const Device& device, const Simulator& simulator, int count) {
  if (!device.is_simulated()) return {meet(request, device, count)};
  std::vector<Team> members;
  members.reserve(count);
  for (int id = 0; id < count; ++id) members.push_back(simulator.team(id));
  return members;
}

std::vector<Resident> launch_on_team(Problem& problem, const std::vector<Team>& members, Readiness& ready,
                                     uint8_t poison) {
  std::vector<Resident> residents;
  for (const Team& member : members) {
    Resident& resident = residents.emplace_back();
    for (const TensorSpec& spec : problem.specs) {
      const Buffer& part = resident.buffers[spec.name] =
          member.allocate(spec.type, {spec.shape.begin() + 1, spec.shape.end()});
      resident.tensors[spec.name] = part;
      const int64_t bytes = part.span_bytes();
      spec.access == Access::out
          ? part.fill_bytes(poison)
          : part.write_bytes(
                std::span(problem.inputs().at(spec.name).bytes).subspan(member.device_id() * bytes, bytes));
    }
    for (const TensorSpec& spec : problem.dispatcher.tensors()) {
      if (!resident.tensors.contains(spec.name))
        resident.tensors[spec.name] = resident.buffers[spec.name] = member.allocate(spec.type, spec.shape);
    }
    problem.prepare(member.device(), resident.tensors, ready);
  }
  // A write waits for the device, which a kernel that is waiting for the other members would hold up.
  for (size_t index = 0; index < members.size(); ++index)
    problem.launch(members[index].device(), {}, residents[index].tensors);
  return residents;
}

HostTensors download_from_team(const Problem& problem, const Team& member, const Resident& resident) {
  member.synchronize();
  HostTensors outputs;
  for (const TensorSpec& spec : problem.specs) {
    if (spec.access == Access::in) continue;
    HostTensor& output = outputs[spec.name];
    output.type = spec.type;
    output.shape = spec.shape;
    Buffer part = resident.buffers.at(spec.name);
    for (void* copy : part.peers->addresses) {
      part.data = copy;
      const std::vector<uint8_t> bytes = part.read_bytes();
      output.bytes.insert(output.bytes.end(), bytes.begin(), bytes.end());
    }
  }
  member.synchronize();
  return outputs;
}

}  // namespace heddle::tool
