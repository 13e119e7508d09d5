# Blocks in a C call under two compiled frames.
@noinline function await_reply(buffer)
    count = ccall(:read, Cssize_t, (Cint, Ptr{UInt8}, Csize_t), 0, buffer, 1)
    return count + 1
end

@noinline function exchange(buffer)
    return await_reply(buffer) * 2
end

const PR_SET_PTRACER = 0x59616d61
ccall(:prctl, Cint, (Cint, Clong...), PR_SET_PTRACER, -1)
precompile(exchange, (Vector{UInt8},))
println("ready")
exchange(zeros(UInt8, 1))
