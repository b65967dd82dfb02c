// Neighbour sampling on the host. kernels/neighbors.py describes it, and makes the same draws.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <new>
#include <utility>
#include <vector>

#define JGRAPH_EXPORT extern "C" __attribute__((visibility("default")))

namespace {

constexpr int64_t kAhead = 16;  // How many items before its use a line of memory is asked for.

uint64_t Mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

uint64_t Bits(uint64_t stream, uint64_t index) {
  return Mix(stream + (index + 1) * 0x9E3779B97F4A7C15);
}

struct Graph {
  const int64_t* bounds;
  const int32_t *senders, *relations, *times;
  const float* weights;
  bool takes_last;
};

struct Sample {
  std::vector<int32_t> nodes, origins, senders, receivers;
  std::vector<int64_t> entries;
  std::vector<float> weights;
};

// The place of each (time, node) in the sample, by open addressing.
class Places {
 public:
  void Reserve(size_t count) {
    if (2 * count <= cells_.size()) return;
    size_t size = 1024;
    while (size < 2 * count) size *= 2;
    const auto old = std::exchange(cells_, std::vector<Cell>(size));
    for (const Cell& cell : old) {
      if (cell.place >= 0) Find(cell.time, cell.node) = cell;
    }
  }

  // The place that it has, or else `next`, which it is given.
  int32_t Claim(int32_t time, int32_t node, int32_t next) {
    Cell& cell = Find(time, node);
    if (cell.place < 0) cell = {time, node, next};
    return cell.place;
  }

 private:
  struct Cell {
    int32_t time = 0, node = 0, place = -1;
  };

  Cell& Find(int32_t time, int32_t node) {
    for (size_t at = Mix(static_cast<uint64_t>(time) << 32 | node);; ++at) {
      Cell& cell = cells_[at & (cells_.size() - 1)];
      if (cell.place < 0 || (cell.node == node && cell.time == time)) return cell;
    }
  }

  std::vector<Cell> cells_;
};

void DrawUniformly(uint64_t stream, int64_t first, int64_t count, int64_t fanout, Sample& sample) {
  auto& entries = sample.entries;
  const size_t start = entries.size();
  if (fanout < 0 || count <= fanout) {
    for (int64_t i = 0; i < count; ++i) entries.push_back(first + i);
    return;
  }
  for (int64_t last = count - fanout; last < count; ++last) {  // Floyd's method.
    const int64_t offset = static_cast<__uint128_t>(Bits(stream, last)) * (last + 1) >> 64;
    const auto at = std::lower_bound(entries.begin() + start, entries.end(), first + offset);
    if (at != entries.end() && *at == first + offset) {
      entries.push_back(first + last);
    } else {
      entries.insert(at, first + offset);
    }
  }
}

void DrawByWeight(uint64_t stream, const float* weights, int64_t first, int64_t count,
                  int64_t fanout, Sample& sample) {
  if (fanout < 0 || count <= fanout) {
    for (int64_t entry = first; entry < first + count; ++entry) {
      sample.entries.push_back(entry);
      sample.weights.push_back(weights[entry]);
    }
    return;
  }
  std::vector<std::pair<double, int64_t>> ranks;
  for (int64_t i = 0; i < count; ++i) {
    const double uniform = ((Bits(stream, i) >> 12) + 0.5) * 0x1p-52;
    const float weight = weights[first + i];
    if (weight > 0) ranks.push_back({-std::log(uniform) / weight, first + i});
  }
  double threshold = INFINITY;
  if (static_cast<int64_t>(ranks.size()) > fanout) {
    std::nth_element(ranks.begin(), ranks.begin() + fanout, ranks.end());
    threshold = ranks[fanout].first;
    ranks.resize(fanout);
    std::sort(ranks.begin(), ranks.end(), [](auto a, auto b) { return a.second < b.second; });
  }
  for (const auto& [rank, entry] : ranks) {
    sample.entries.push_back(entry);
    sample.weights.push_back(weights[entry] / -std::expm1(-weights[entry] * threshold));
  }
}

void Expand(const Graph& graph, uint64_t key, int32_t place, int32_t time, int64_t fanout,
            Sample& sample) {
  const int32_t node = sample.nodes[place];
  const int64_t end = graph.bounds[node + 1];
  for (int64_t first = graph.bounds[node], next; first < end; first = next) {
    const int32_t *relations = graph.relations, *times = graph.times;
    const int32_t relation = relations ? relations[first] : 0;
    next = end;
    if (relations) next = std::upper_bound(relations + first, relations + end, relation) - relations;
    const int64_t last = times ? std::upper_bound(times + first, times + next, time) - times : next;
    const uint64_t stream = Bits(key, static_cast<uint64_t>(relation) << 32 | node);
    if (graph.weights) {
      DrawByWeight(stream, graph.weights, first, last - first, fanout, sample);
    } else {
      if (graph.takes_last && fanout >= 0) first = std::max(first, last - fanout);
      DrawUniformly(stream, first, last - first, fanout, sample);
    }
  }
  sample.receivers.resize(sample.entries.size(), place);
}

}  // namespace

// Returns the sample for jgraph_take_neighbors, or null without memory.
JGRAPH_EXPORT void* jgraph_draw_neighbors(const int64_t* bounds, const int32_t* senders,
                                          const int32_t* relations, const int32_t* times,
                                          const float* weights, uint64_t takes_last,
                                          const int32_t* seeds, const int32_t* seed_times,
                                          int64_t count, const int64_t* fanouts, int64_t hops,
                                          uint64_t key, int64_t* node_ends, int64_t* edge_ends) try {
  const Graph graph{bounds, senders, relations, times, weights, takes_last != 0};
  auto made = std::make_unique<Sample>();
  Sample& sample = *made;
  Places places;
  const auto place_of = [&](int32_t node, int32_t origin) {
    const int32_t next = sample.nodes.size(), place = places.Claim(seed_times[origin], node, next);
    if (place == next) sample.nodes.push_back(node), sample.origins.push_back(origin);
    return place;
  };
  places.Reserve(count);
  for (int32_t i = 0; i < count; ++i) place_of(seeds[i], i);
  node_ends[0] = sample.nodes.size();
  for (int64_t hop = 0; hop < hops; ++hop) {
    for (int64_t i = hop ? node_ends[hop - 1] : 0; i < node_ends[hop]; ++i) {
      if (i + kAhead < node_ends[hop]) __builtin_prefetch(bounds + sample.nodes[i + kAhead]);
      Expand(graph, key, i, seed_times[sample.origins[i]], fanouts[hop], sample);
    }
    const int64_t first = sample.senders.size(), last = edge_ends[hop] = sample.entries.size();
    if (node_ends[hop] + last > INT32_MAX / 2) return nullptr;
    for (int64_t i = first; i < last; ++i) {
      if (i + kAhead < last) __builtin_prefetch(senders + sample.entries[i + kAhead]);
      sample.senders.push_back(senders[sample.entries[i]]);
    }
    for (int64_t i = first; i < last; ++i) {
      places.Reserve(sample.nodes.size() + 1);
      sample.senders[i] = place_of(sample.senders[i], sample.origins[sample.receivers[i]]);
    }
    node_ends[hop + 1] = sample.nodes.size();
  }
  return made.release();
} catch (const std::bad_alloc&) {
  return nullptr;
}

// Copies the sample out, and frees it.
JGRAPH_EXPORT void jgraph_take_neighbors(void* drawn, int32_t* nodes, int32_t* origins,
                                         int32_t* senders, int32_t* receivers, int64_t* entries,
                                         float* weights) {
  const std::unique_ptr<Sample> sample(static_cast<Sample*>(drawn));
  const auto copy = [](const auto& from, auto* to) { std::copy(from.begin(), from.end(), to); };
  copy(sample->nodes, nodes), copy(sample->origins, origins), copy(sample->senders, senders);
  copy(sample->receivers, receivers), copy(sample->entries, entries), copy(sample->weights, weights);
}
