# Blocks in a C call under two compiled frames.
@noinline function await_reply(pipe, buffer)
    count = ccall(:read, Cssize_t, (Cint, Ptr{UInt8}, Csize_t), pipe, buffer, 1)
    return count + 1
end

@noinline function exchange(pipe, buffer)
    return await_reply(pipe, buffer) * 2
end

const PR_SET_PTRACER = 0x59616d61
ccall(:prctl, Cint, (Cint, Clong...), PR_SET_PTRACER, -1)
ends, buffer = zeros(Cint, 2), zeros(UInt8, 1)
ccall(:pipe, Cint, (Ptr{Cint},), ends)
precompile(exchange, (Cint, Vector{UInt8}))
println("ready")
exchange(ends[1], buffer)
