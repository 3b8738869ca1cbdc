// A team whose memory and peer addresses come from NVSHMEM's host library. Kernels use none of its device code.

#include <dlfcn.h>

#include <cstring>
#include <exception>

#include "runtime/gpu.h"
#include "runtime/support.h"
#include "runtime/team_backend.h"

namespace heddle {

using namespace detail;

namespace {

// Version 1 of NVSHMEM 3's structures, each of which starts with its version and its size.
template <class T>
constexpr int kVersionOf = (1 << 16) + sizeof(T);

struct UniqueId {
  int version = kVersionOf<UniqueId>;
  std::array<char, 124> content{};
};

struct InitAttributes {
  struct Arguments {
    struct Membership {
      int version = kVersionOf<Membership>;
      UniqueId* id = nullptr;
      int rank = 0, ranks = 0;
    };
    int version = kVersionOf<Arguments>;
    Membership membership;
    std::array<char, 96> unused{};
  };
  int version = kVersionOf<InitAttributes>;
  void* mpi_communicator = nullptr;
  Arguments arguments;
};
static_assert(sizeof(UniqueId) == 128 && sizeof(InitAttributes) == 144);

constexpr unsigned kWithUniqueId = 1 << 3;
constexpr int kWorld = 0;
/// The statuses from here on all mean that it is ready.
constexpr int kInitialised = 2;

struct Library {
  int (*unique_id)(UniqueId*);
  int (*start)(unsigned, InitAttributes*);
  void (*end)();
  int (*status)();
  int (*rank)();
  int (*ranks)();
  void* (*allocate)(size_t, size_t);
  void (*release)(void*);
  void* (*on_peer)(const void*, int);
  void* (*on_all)(int, const void*);
  void (*barrier)();
};

// Never unloaded, since it leaves handlers for the process's exit.
Library load_library() {
  const std::string chosen = environment("HEDDLE_NVSHMEM");
  const std::string path = chosen.empty() ? "libnvshmem_host.so.3" : chosen;
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!handle) {
    fail("NVSHMEM cannot be loaded ({}); install NVSHMEM 3, and name its libnvshmem_host.so.3 in HEDDLE_NVSHMEM",
         dlerror());
  }
  const auto bind = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(handle, name));
    if (!function) fail("{} lacks {}, so it is not the host library of NVSHMEM 3.1 or later", path, name);
  };
  Library api{};
  bind(api.unique_id, "nvshmemx_get_uniqueid");
  bind(api.start, "nvshmemx_hostlib_init_attr");
  bind(api.end, "nvshmemx_hostlib_finalize");
  bind(api.status, "nvshmemx_init_status");
  bind(api.rank, "nvshmem_my_pe");
  bind(api.ranks, "nvshmem_n_pes");
  bind(api.allocate, "nvshmem_align");
  bind(api.release, "nvshmem_free");
  bind(api.on_peer, "nvshmem_ptr");
  bind(api.on_all, "nvshmemx_mc_ptr");
  bind(api.barrier, "nvshmem_barrier_all");
  return api;
}

Gpu& gpu_of(const Device& device) {
  if (device.is_simulated())
    fail("NVSHMEM needs a GPU, not the {}; take its teams from Simulator::team", device.name());
  return static_cast<Gpu&>(*device.backend());
}

class NvshmemTeam final : public TeamBackend {
 public:
  NvshmemTeam(const Device& device, const Library& api, bool started_here)
      : TeamBackend(device, api.rank(), api.ranks()), gpu_(gpu_of(device)), api_(api), started_here_(started_here) {
    check_membership(id, count);
  }
  NvshmemTeam(const NvshmemTeam&) = delete;
  NvshmemTeam& operator=(const NvshmemTeam&) = delete;
  ~NvshmemTeam() override {
    if (started_here_) tidy_up(api_.end);
  }

  std::shared_ptr<Peers> allocate(size_t bytes) override {
    const InContext scope(gpu_.context);
    gpu_.synchronize();
    void* memory = api_.allocate(256, bytes);
    if (!memory) fail("NVSHMEM could not allocate {} bytes on {}", bytes, device.name());
    const auto release = [team = std::static_pointer_cast<NvshmemTeam>(shared_from_this()), memory](Peers* peers) {
      team->tidy_up([&] { team->api_.release(memory); });
      delete peers;
    };
    const std::shared_ptr<Peers> peers(new Peers{.device_id = id, .multicast = api_.on_all(kWorld, memory)}, release);
    for (int peer = 0; peer < count; ++peer)
      peers->addresses.push_back(peer == id ? memory : api_.on_peer(memory, peer));
    gpu_.fill(memory, 0, bytes);
    synchronize();  // Nobody may signal before all have zeroed.
    return peers;
  }

  void synchronize() override {
    const InContext scope(gpu_.context);
    gpu_.synchronize();
    api_.barrier();
    gpu_.synchronize();
  }

 private:
  /// NVSHMEM frees and ends with all members together, and exits the process on a failed GPU. A member that is failing
  /// would wait for the others for ever, so it leaves the memory to the end of the process.
  template <class Action>
  void tidy_up(const Action& action) noexcept {
    const InContext scope(gpu_.context);
    out_of_step_ |= std::uncaught_exceptions() > 0 || gpu_.api.cuCtxSynchronize() != CUDA_SUCCESS;
    if (!out_of_step_ && api_.status() >= kInitialised) action();
  }

  Gpu& gpu_;
  Library api_;
  bool started_here_, out_of_step_ = false;
};

}  // namespace

std::string nvshmem_unique_id() {
  UniqueId id;
  if (const int status = load_library().unique_id(&id)) {
    fail("NVSHMEM could not make a unique id (status {}); NVSHMEM_DEBUG=INFO makes it say why", status);
  }
  return {reinterpret_cast<const char*>(&id), sizeof id};
}

Team start_nvshmem(const Device& device, const std::string& unique_id, int device_id, int device_count) {
  check_membership(device_id, device_count);
  UniqueId id;
  if (unique_id.size() != sizeof id)
    fail("the unique id has {} bytes, and one from nvshmem_unique_id has {}", unique_id.size(), sizeof id);
  std::memcpy(static_cast<void*>(&id), unique_id.data(), sizeof id);
  const InContext scope(gpu_of(device).context);
  const Library api = load_library();
  if (api.status() >= kInitialised) fail("NVSHMEM has been started already; use join_nvshmem");
  InitAttributes attributes{.arguments = {.membership = {.id = &id, .rank = device_id, .ranks = device_count}}};
  // It reports some failures by its status alone.
  if (const int status = api.start(kWithUniqueId, &attributes); status != 0 || api.status() < kInitialised) {
    fail("NVSHMEM did not start as device {} of {} (status {}); NVSHMEM_DEBUG=INFO makes it say why", device_id,
         device_count, status);
  }
  return Team(std::make_shared<NvshmemTeam>(device, api, true));
}

Team join_nvshmem(const Device& device) {
  const InContext scope(gpu_of(device).context);
  const Library api = load_library();
  if (api.status() < kInitialised) fail("NVSHMEM has not been started in this process; use start_nvshmem");
  return Team(std::make_shared<NvshmemTeam>(device, api, false));
}

}  // namespace heddle
