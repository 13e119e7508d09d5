/* Functions with no unwind table. Each takes a function to call, and runs wherever it is copied to. */
#define FUNCTION(name) .globl name, name##_end; .type name, %function; name:
#define END(name) name##_end: .size name, . - name

    .text
#ifdef __x86_64__

FUNCTION(frame_pointer_as_data)
    push %rbp
    push %rbx
    sub $2008, %rsp
    lea 512(%rsp), %rbp
    call *%rdi
    add $2008, %rsp
    pop %rbx
    pop %rbp
    ret
END(frame_pointer_as_data)

FUNCTION(framed)
    push %rbp
    mov %rsp, %rbp
    sub $2000, %rsp
    call *%rdi
    leave
    ret
END(framed)

FUNCTION(framed_endless)
    push %rbp
    mov %rsp, %rbp
    sub $2000, %rsp
    mov %rdi, %rbx
1:  call *%rbx
    jmp 1b
END(framed_endless)

FUNCTION(frameless_endless)
    sub $24, %rsp
    mov %rdi, %rbx
1:  call *%rbx
    jmp 1b
END(frameless_endless)

FUNCTION(leaf_endless)
1:  pause
    jmp 1b
END(leaf_endless)

/* Leaves nothing to find: it moves to the stack at its second argument. */
FUNCTION(on_a_bare_stack)
    mov %rsi, %rsp
    xor %ebp, %ebp
    mov %rdi, %rbx
1:  call *%rbx
    jmp 1b
END(on_a_bare_stack)

#else

FUNCTION(frame_pointer_as_data)
    stp x29, x30, [sp, -16]!
    sub sp, sp, 2000
    add x29, sp, 512
    blr x0
    add sp, sp, 2000
    ldp x29, x30, [sp], 16
    ret
END(frame_pointer_as_data)

FUNCTION(framed)
    stp x29, x30, [sp, -16]!
    mov x29, sp
    sub sp, sp, 2000
    blr x0
    mov sp, x29
    ldp x29, x30, [sp], 16
    ret
END(framed)

FUNCTION(framed_endless)
    stp x29, x30, [sp, -16]!
    mov x29, sp
    sub sp, sp, 2000
    mov x19, x0
1:  blr x19
    b 1b
END(framed_endless)

FUNCTION(frameless_endless)
    stp x29, x30, [sp, -16]!
    sub sp, sp, 16
    mov x19, x0
1:  blr x19
    b 1b
END(frameless_endless)

FUNCTION(leaf_endless)
1:  yield
    b 1b
END(leaf_endless)

FUNCTION(on_a_bare_stack)
    mov sp, x1
    mov x29, 0
    mov x19, x0
1:  blr x19
    b 1b
END(on_a_bare_stack)

#endif
    .section .note.GNU-stack, "", %progbits
