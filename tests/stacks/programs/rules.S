/* Never run: each function has one kind of unwind rule, and a label after its call for a test to put on a stack. */
#define FUNCTION(name) .globl name; .type name, @function; name: .cfi_startproc
#define END(name) call *%rax; .globl in_##name; in_##name: ud2; .cfi_endproc; .size name, . - name

    .text
FUNCTION(root)
    .cfi_undefined %rip
END(root)

FUNCTION(saves_rbx)
    push %rbx
    .cfi_def_cfa_offset 16
    .cfi_offset %rbx, -16
END(saves_rbx)

FUNCTION(based_on_rbx)
    .cfi_def_cfa %rbx, 8
END(based_on_rbx)

FUNCTION(moves_rbx_to_r12)
    .cfi_register %rbx, %r12
END(moves_rbx_to_r12)

FUNCTION(loses_rbx)
    .cfi_undefined %rbx
END(loses_rbx)

FUNCTION(by_expression)
    .cfi_escape 0x0f, 3, 0x77, 8, 0x06 /* The CFA is stored at rsp + 8. */
    .cfi_escape 0x10, 3, 2, 0x77, 0    /* rbx is stored at rsp. */
END(by_expression)

FUNCTION(endless_expression)
    .cfi_escape 0x0f, 3, 0x2f, 0xfd, 0xff
END(endless_expression)

FUNCTION(framed)
    push %rbp
    mov %rsp, %rbp
    .cfi_def_cfa %rbp, 16
    .cfi_offset %rbp, -16
    push %rbx
    sub $8, %rsp
END(framed)

    .section .note.GNU-stack, "", @progbits
