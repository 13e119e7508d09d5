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

/* As the matrix kernels of MKL and OpenBLAS do, these two make an aligned buffer that is too large to search. */
FUNCTION(keeps_the_stack_pointer_in_a_register)
    push %rbx
    mov %rsp, %rbx
    sub $100000, %rsp
    and $-4096, %rsp
    call *%rdi
    mov %rbx, %rsp
    pop %rbx
    ret
END(keeps_the_stack_pointer_in_a_register)

FUNCTION(keeps_the_stack_pointer_in_memory)
    push %rbp
    mov %rsp, %rbp
    sub $100000, %rsp
    and $-4096, %rsp
    mov %rbp, 120(%rsp)
    xor %ebp, %ebp
    call *%rdi
    mov 120(%rsp), %rsp
    pop %rbp
    ret
END(keeps_the_stack_pointer_in_memory)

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

/* Its frame holds the remains of a whole chain of calls. */
FUNCTION(littered_endless)
    push %rbx
    sub $240, %rsp
    mov %rdi, %rbx
1:  call *%rbx
    jmp 1b
END(littered_endless)

/* The same, but no code shows how large the frame is. */
FUNCTION(littered_unmeasured)
    mov $248, %eax
    sub %rax, %rsp
    mov %rdi, %rbx
1:  call *%rbx
    jmp 1b
END(littered_unmeasured)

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

FUNCTION(keeps_the_stack_pointer_in_a_register)
    stp x19, x30, [sp, -16]!
    mov x19, sp
    sub x9, x19, 25, lsl 12
    and sp, x9, -4096
    blr x0
    mov sp, x19
    ldp x19, x30, [sp], 16
    ret
END(keeps_the_stack_pointer_in_a_register)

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

FUNCTION(littered_endless)
    stp x29, x30, [sp, -16]!
    sub sp, sp, 240
    mov x19, x0
1:  blr x19
    b 1b
END(littered_endless)

FUNCTION(littered_unmeasured)
    stp x29, x30, [sp, -16]!
    mov x9, 240
    sub sp, sp, x9
    mov x19, x0
1:  blr x19
    b 1b
END(littered_unmeasured)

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
