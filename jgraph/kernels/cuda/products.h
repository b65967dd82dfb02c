// The jobs of the sparse-dense products. See warps.h.
#pragma once

#include "warps.h"

namespace jgraph::cuda {

struct ProductJob {
  Product p;

  // A GPU divides 64-bit integers slowly.
  JGRAPH_DEVICE int64_t HeadWidth() const { return int32_t(p.width) / int32_t(p.heads); }

  JGRAPH_DEVICE Four Read(const float* table, int64_t row, const Seat& seat, int64_t column) const {
    return Load(table + row * p.width + seat.head * HeadWidth(), column, HeadWidth());
  }

  JGRAPH_DEVICE Four Other(int64_t entry, const Seat& seat, int64_t column) const {
    const int64_t start = p.rows.columns[entry] * p.width + seat.head * HeadWidth();
    return Table{p.by_column, p.bfloat16}.Read(start, column, HeadWidth());
  }

  JGRAPH_DEVICE float Weight(int64_t entry, const Seat& seat) const {
    return p.weights ? p.weights[Slot(p.rows, entry) * p.heads + seat.head] : 1.0f;
  }

  // `values` where the gate, if there is one, lets this entry through, and zeros elsewhere.
  JGRAPH_DEVICE Four Gated(int64_t entry, const Seat& seat, int64_t column, Four values) const {
    const Gate& gate = p.gate;
    if (!gate.senders) return values;
    const int64_t other = p.rows.columns[entry];
    const float weight = gate.weights ? gate.weights[Slot(p.rows, entry)] : 1.0f;
    const Four sent = Read(gate.senders, gate.transposed ? seat.row : other, seat, column);
    const Four peak = Read(gate.peaks, gate.transposed ? other : seat.row, seat, column);
    for (int i = 0; i < 4; ++i) values.at[i] = weight * sent.at[i] == peak.at[i] ? values.at[i] : 0;
    return values;
  }

  JGRAPH_DEVICE void Finish(const Seat& seat, const Four& values) const {
    Store(p.out + seat.row * p.width + seat.head * HeadWidth(), seat.column, HeadWidth(), values);
  }
};

struct Sums : ProductJob {
  using State = Four;

  JGRAPH_DEVICE Four Fold(const Seat& seat, int64_t entry, int64_t end, bool) const {
    Four sum = {};
    for (; entry < end; entry += seat.teams) {
      Four message = Other(entry, seat, seat.column);
      message.Scale(Weight(entry, seat));
      sum.Add(1, Gated(entry, seat, seat.column, message));
    }
    return sum;
  }
  JGRAPH_DEVICE void Merge(Four& sum, const Four& more) const { sum.Add(1, more); }
};

struct Peaks : ProductJob {
  using State = Four;

  JGRAPH_DEVICE Four Fold(const Seat& seat, int64_t entry, int64_t end, bool) const {
    Four peak = {{-Infinity(), -Infinity(), -Infinity(), -Infinity()}};
    for (; entry < end; entry += seat.teams) {
      Four message = Other(entry, seat, seat.column);
      message.Scale(Weight(entry, seat));
      Merge(peak, message);
    }
    return peak;
  }
  JGRAPH_DEVICE void Merge(Four& peak, const Four& more) const {
    for (int i = 0; i < 4; ++i)  // NaN wins, as in XLA.
      if (more.at[i] > peak.at[i] || more.at[i] != more.at[i]) peak.at[i] = more.at[i];
  }
};

// Each entry has its own result, so nothing is left to merge.
struct Dots : ProductJob {
  using State = Nothing;

  JGRAPH_DEVICE Nothing Fold(const Seat& seat, int64_t entry, int64_t end, bool) const {
    for (; entry < end && seat.column < 4 * seat.group; entry += seat.teams) {
      const float dot = seat.Total(HeadWidth(), [&](int64_t c) {
        return Gated(entry, seat, c, Times(Read(p.by_row, seat.row, seat, c), Other(entry, seat, c)));
      });
      if (seat.Leads()) p.out[Slot(p.rows, entry) * p.heads + seat.head] = dot;
    }
    return {};
  }
  JGRAPH_DEVICE void Merge(Nothing&, Nothing) const {}
  JGRAPH_DEVICE void Finish(const Seat&, Nothing) const {}
};

}  // namespace jgraph::cuda
