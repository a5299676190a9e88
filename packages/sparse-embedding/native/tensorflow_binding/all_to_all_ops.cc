// Lays out what workers send each other. TensorFlow's all-to-all takes equal parts, and binds an
// instance key to one shape for good, so a message is padded to one of eight sizes per doubling and
// its size picks the key.
#include <numeric>

#include "tensorflow_binding/call.h"
#include "tensorflow_binding/runtime.h"

namespace pentad {
namespace {

constexpr size_t kFailureBytes = sizeof(Failure);

// Allocates a message for each worker and then the instance key. Returns the bytes of one message.
size_t output_messages(Call& call, size_t workers, size_t bytes, char** messages) {
  const size_t needed = std::max<size_t>((bytes + 3) / 4, 256);
  const int shift = 60 - __builtin_clzll(needed);
  const size_t eighths = (needed + (size_t{1} << shift) - 1) >> shift;
  *messages = reinterpret_cast<char*>(call.output<int32_t>({workers, eighths << shift}));
  *call.output<int32_t>({}) = 8 * shift + eighths;
  return 4 * (eighths << shift);
}

// The first message of an exchange: this, and then a Part for each table.
struct Header {
  int64_t call;  // Tells workers that are in different calls.
  int64_t most;  // The most ids that the sender has for any worker.
};
struct Part {
  int64_t count, most, latest_time;
};

// Groups each table's keys by owner, or with `everyone` addresses them all to each worker.
void route(Call& call) {
  const size_t n = call.list_length(1, 4);
  std::vector<Column> keys;
  while (keys.size() < n) keys.push_back(call.column());
  const Span<const int64_t> latest = call.array<int64_t>();
  Header header{call.scalar<int64_t>(), 0};
  const int32_t given = call.scalar<int32_t>();
  const bool everyone = call.scalar<bool>();
  require(given >= 1 && latest.size == n, "latest must match keys");
  const size_t workers = given;

  std::vector<int32_t> counts(workers * n);
  for (size_t t = 0; t < n; ++t) {
    const size_t size = keys[t].rows;
    require(size >> 31 == 0, "a worker cannot send 2^31 items or more at once");
    require(everyone || keys[t].row_bytes == sizeof(Key), "keys must be int64");
    int32_t* order = call.output<int32_t>({everyone ? 0 : size});
    std::vector<int32_t> next(workers + 1, everyone ? size : 0);
    const Key* key = reinterpret_cast<const Key*>(keys[t].data);
    for (size_t i = 0; !everyone && i < size; ++i) ++next[owner_of(key[i], workers) + 1];
    for (size_t w = 0; w < workers; ++w) counts[w * n + t] = next[w + 1];
    if (everyone) continue;
    std::partial_sum(next.begin(), next.end(), next.begin());
    for (size_t i = 0; i < size; ++i) order[next[owner_of(key[i], workers)]++] = i;
  }
  std::copy(counts.begin(), counts.end(), call.output<int32_t>({workers, n}));

  std::vector<Part> parts(n, Part{0, 0, 0});
  for (size_t w = 0; w < workers; ++w) {
    const int32_t* row = &counts[w * n];
    header.most = std::max(header.most, std::accumulate(row, row + n, int64_t{0}));
    for (size_t t = 0; t < n; ++t) parts[t].most = std::max<int64_t>(parts[t].most, row[t]);
  }
  char* messages;
  const size_t stride =
      output_messages(call, workers, sizeof(header) + n * sizeof(Part), &messages);
  std::memset(messages, 0, workers * stride);
  for (size_t w = 0; w < workers; ++w) {
    for (size_t t = 0; t < n; ++t) parts[t] = {counts[w * n + t], parts[t].most, latest[t]};
    std::memcpy(messages + w * stride, &header, sizeof(header));
    std::memcpy(messages + w * stride + sizeof(header), parts.data(), n * sizeof(Part));
  }
}

// Reads every worker's header. Each worker sees the same maxima, so all fail together.
void agree(Call& call) {
  call.skip();
  const Column messages = call.column();
  const Span<const int64_t> limits = call.array<int64_t>();
  const std::vector<std::string> names = call.strings();
  const size_t workers = messages.rows, n = limits.size;
  require(
      names.size() == n && workers != 0 && messages.row_bytes >= sizeof(Header) + n * sizeof(Part),
      "headers must match limits");
  int32_t* counts = call.output<int32_t>({workers, n});
  int64_t& most = *call.output<int64_t>({}) = 0;
  int64_t* latest = call.output<int64_t>({n});
  std::fill_n(latest, n, kNoTime);
  std::vector<int64_t> needed(n);
  for (size_t w = 0; w < workers; ++w) {
    const auto* header = reinterpret_cast<const Header*>(messages.data + w * messages.row_bytes);
    if (header->call != reinterpret_cast<const Header*>(messages.data)->call) {
      throw Error(Fault::kMisuse,
                  "workers 0 and " + std::to_string(w) +
                      " are in different calls. Every worker must make the same calls on the same "
                      "tables in the same order, with an empty batch if it has no data");
    }
    most = std::max(most, header->most);
    const auto* parts = reinterpret_cast<const Part*>(header + 1);
    for (size_t t = 0; t < n; ++t) {
      counts[w * n + t] = parts[t].count;
      needed[t] = std::max(needed[t], parts[t].most);
      latest[t] = std::max(latest[t], parts[t].latest_time);
    }
  }
  for (size_t t = 0; t < n; ++t) {
    if (limits[t] < 0 || needed[t] <= limits[t]) continue;
    throw Error(Fault::kInvalid, "table '" + names[t] +
                                     "': send_count=" + std::to_string(limits[t]) +
                                     " is too small: " + std::to_string(needed[t]) +
                                     " is needed. Raise it, or leave it out so that it adapts");
  }
}

// How the rows of `n` tables, each with the same columns, are spread over the messages.
class Spread {
 public:
  Spread(Call& call, size_t n) : counts_(call.array<int32_t>()), n_(n), workers_(counts_.size / n) {
    require(workers_ != 0 && counts_.size % n == 0, "counts must match the tables");
    for (int32_t count : counts_) require(count >= 0, "a count is negative");
    indices_ = call.arrays<int32_t>(n);
  }

  size_t workers() const { return workers_; }
  size_t total(size_t t) const {
    size_t sum = 0;
    for (size_t w = 0; w < workers_; ++w) sum += counts_[w * n_ + t];
    return sum;
  }

  // Calls copy(message bytes, column bytes, size) for every row. A table without an index has its
  // rows in order, from the start again for each worker if `repeat`. Returns each message's end.
  template <typename Copy>
  std::vector<size_t> walk(const std::vector<Column>& columns, char* messages, size_t stride,
                           bool repeat, Copy copy) const {
    const size_t per_table = columns.size() / n_;
    std::vector<size_t> ends(workers_, kFailureBytes);
    for (size_t c = 0; c < columns.size(); ++c) {
      const size_t t = c / per_table, bytes = columns[c].row_bytes;
      const Span<const int32_t> index = indices_[t];
      require(index.empty() || index.size == total(t), "an index must match its counts");
      for (int32_t row : index) require(size_t(row) < columns[c].rows, "a row is out of range");
      for (size_t w = 0, first = 0; w < workers_; ++w) {
        const size_t count = counts_[w * n_ + t];
        char *message = messages + w * stride + ends[w], *column = columns[c].data;
        require((ends[w] += count * bytes) <= stride, "a message is too short");
        require(!index.empty() || first + count <= columns[c].rows, "a column is too short");
        pool().split(count, row_grain(bytes / 4), [&](size_t begin, size_t end) {
          if (index.empty()) {
            copy(message + begin * bytes, column + (first + begin) * bytes, (end - begin) * bytes);
            return;
          }
          for (size_t k = begin; k < end; ++k) {
            const char* ahead = column + index[first + std::min(k + kLookahead, end - 1)] * bytes;
            prefetch_row(reinterpret_cast<const float*>(ahead), bytes / 4);
            copy(message + k * bytes, column + index[first + k] * bytes, bytes);
          }
        });
        first += repeat && index.empty() ? 0 : count;
      }
    }
    return ends;
  }

 private:
  Span<const int32_t> counts_;
  size_t n_, workers_;
  std::vector<Span<const int32_t>> indices_;
};

size_t read_table_count(Call& call) {
  const int32_t n = call.scalar<int32_t>();
  require(n >= 1, "there must be a table");
  return n;
}

void pack(Call& call) {
  const size_t n = read_table_count(call);
  const Spread spread(call, n);
  std::vector<Column> columns(call.list_length(1, n + 4));
  require(columns.size() % n == 0, "columns must match the tables");
  for (Column& column : columns) column = call.column();
  const int64_t most = call.scalar<int64_t>();
  const Span<const int32_t> failure = call.array<int32_t>();
  require(most >= 0 && failure.size == Failure::kWords, "failure is incomplete");
  size_t row_bytes = 0;
  for (size_t c = 0; c < columns.size() / n; ++c) row_bytes += columns[c].row_bytes;
  char* messages;
  const size_t stride =
      output_messages(call, spread.workers(), kFailureBytes + most * row_bytes, &messages);
  const std::vector<size_t> ends =
      spread.walk(columns, messages, stride, true,
                  [](char* to, const char* from, size_t bytes) { std::memcpy(to, from, bytes); });
  for (size_t w = 0; w < spread.workers(); ++w) {
    std::memcpy(messages + w * stride, failure.data, kFailureBytes);
    std::memset(messages + w * stride + ends[w], 0, stride - ends[w]);
  }
}

// Throws the first failure at the head of a message.
Column checked_messages(Call& call) {
  const Column messages = call.column();
  require(messages.row_bytes >= kFailureBytes, "a message is too short");
  for (size_t w = 0; w < messages.rows; ++w) {
    Failure failure;
    std::memcpy(&failure, messages.data + w * messages.row_bytes, kFailureBytes);
    failure.message[sizeof(failure.message) - 1] = 0;
    if (failure.code == tf::kOk) continue;
    throw StatusError{failure.code, "worker " + std::to_string(w) + ": " + failure.message};
  }
  return messages;
}

void raise_failures(Call& call) {
  call.skip();
  checked_messages(call);
}

// A width of zero stands for a vector.
void unpack(Call& call) {
  call.skip();
  const size_t n = read_table_count(call);
  const Spread spread(call, n);
  const Column messages = checked_messages(call);
  const Span<const int32_t> widths = call.array<int32_t>();
  require(messages.rows == spread.workers() && widths.size * n == call.outputs(),
          "widths must match the columns");
  std::vector<Column> columns;
  for (size_t t = 0; t < n; ++t) {
    for (int32_t width : widths) {
      require(width >= 0, "a width is negative");
      const size_t rows = spread.total(t), size = tf::api().DataTypeSize(call.output_type());
      require(size != 0, "a column must hold numbers");
      void* data = width == 0 ? call.allocate({rows}) : call.allocate({rows, size_t(width)});
      columns.push_back({static_cast<char*>(data), rows, size * std::max(width, 1)});
    }
  }
  spread.walk(columns, messages.data, messages.row_bytes, false,
              [](const char* from, char* to, size_t bytes) { std::memcpy(to, from, bytes); });
}

// Those that can fail take the collectives' ordering token. No later collective has then started,
// so the error does not cancel one, which would disable them all.
[[maybe_unused]] const bool kDefined[] = {
    define<route>(
        {"PentadRoute", "keys: N * T, latest: int64, call: int64, workers: int32, everyone: bool",
         "order: N * int32, counts: int32, headers: int32, instance: int32",
         "N: int >= 1, T: type"},
        Effect::kPure),
    define<agree>({"PentadAgree", "token: resource, headers: int32, limits: int64, names: uint8",
                   "counts: int32, most: int64, latest: int64"}),
    define<pack>({"PentadPack",
                  "tables: int32, counts: int32, indices: N * int32, columns: T, most: int64,"
                  "failure: int32",
                  "messages: int32, instance: int32", "N: int >= 1, T: list(type)"},
                 Effect::kPure),
    define<unpack>({"PentadUnpack",
                    "token: resource, tables: int32, counts: int32, indices: N * int32,"
                    "messages: int32, widths: int32",
                    "columns: T", "N: int >= 1, T: list(type)"}),
    define<raise_failures>({"PentadRaise", "token: resource, messages: int32", ""}),
};

}  // namespace
}  // namespace pentad
