-- wrk's script: send each request of a file in turn, then print the totals as JSON.
-- The file holds whole HTTP requests, each after a line with its length.
local requests, next_one = {}, 0

function init(args)
  local file = assert(io.open(args[1], "rb"))
  for length in file:lines() do
    requests[#requests + 1] = file:read(tonumber(length))
  end
end

function request()
  next_one = next_one % #requests + 1
  return requests[next_one]
end

function done(summary, latency)
  local e = summary.errors
  print(string.format('{"n_requests": %d, "n_failed": %d, "seconds": %f, "median": %f, "p99": %f, "worst": %f}',
    summary.requests, e.connect + e.read + e.write + e.status + e.timeout, summary.duration / 1e6,
    latency:percentile(50) / 1e6, latency:percentile(99) / 1e6, latency.max / 1e6))
end
