# The routines of every forwarder. `routines.hex` holds them assembled, so that a build needs no assembler.
# After a change: CUDAIMG_UPDATE_DOCS=1 cargo test --lib forward::tests
#
# Each exported function puts the address of its record in r11, and jumps to a routine. A record holds the address
# of the new function once it is known, the distance to the function's name, and 32-bit parameters.
.intel_syntax noprefix
.set FUNCTION, 0
.set NAME, 8
.set PARAMETERS, 12

# The writable data is mapped one page after the code. It starts with the addresses of `IMPORTS`, and the path
# of the new library follows.
.set DLOPEN, end + 0x10000
.set DLSYM, DLOPEN + 8
.set DLERROR, DLOPEN + 16
.set FFLUSH, DLOPEN + 24
.set DPRINTF, DLOPEN + 32
.set EXIT, DLOPEN + 40
.set PATH, DLOPEN + 48

# The order is that of `Routine`.
start:
.irp routine, forward, refuse, translate, accept, order, choose, store, constant, property
    .long \routine - start
.endr

forward:
    call resolve
    jmp rax

refuse:
    lea rax, [rip + no_equal]
    jmp fail

# Parameters: an argument's number, and pairs of an old and a new value up to -1.
translate:
.irp register, r9, r8, rcx, rdx, rsi, rdi
    push \register
.endr
    # The return address lies between the sixth argument and the seventh.
    mov eax, [r11 + PARAMETERS]
    cmp eax, 6
    jb 1f
    inc eax
1:  lea rdi, [rsp + rax * 8]
    lea rsi, [r11 + PARAMETERS - 4]
2:  add rsi, 8
    mov eax, [rsi]
    cmp eax, -1
    je refuse_value
    cmp eax, [rdi]
    jne 2b
    mov eax, [rsi + 4]
    mov [rdi], eax
.irp register, rdi, rsi, rdx, rcx, r8, r9
    pop \register
.endr
    jmp forward

# Parameter: the value of argument 1.
accept:
    xor eax, eax
    cmp esi, [r11 + PARAMETERS]
    jne refuse_value
    ret

# Takes (generator *, type). Parameters: the distance to the setter's record, and the ordering.
order:
    push rdi
    push rsi
    push r11
    call forward
    pop r11
    pop rsi
    pop rdi
    test eax, eax
    jnz 1f
    # The pseudorandom types are 100 to 199.
    sub esi, 100
    cmp esi, 100
    jae 1f
    mov rdi, [rdi]
    mov esi, [r11 + PARAMETERS + 4]
    mov eax, [r11 + PARAMETERS]
    add r11, rax
    jmp forward
1:  ret

# Takes (handle, four descriptors, preference, limit, algorithm *). Parameters: the distances to the records of
# the call that ranks the algorithms, and of the call that gives an algorithm's workspace.
.set RANKED, 20
.set RESULT_SIZE, 48
.macro call_with_descriptors parameter
    mov rdi, [rbp - 8]
    mov rsi, [rbp - 16]
    mov rdx, [rbp - 24]
    mov rcx, [rbp - 32]
    mov r8, [rbp - 40]
    mov r11d, [rbx + PARAMETERS + \parameter]
    add r11, rbx
    call forward
.endm
choose:
    push rbp
    mov rbp, rsp
.irp register, rdi, rsi, rdx, rcx, r8, rbx, r12, r13
    push \register
.endr
    # The frame holds two arguments, the count of results, a workspace's size, and the results.
    sub rsp, 32 + RANKED * RESULT_SIZE
    mov rbx, r11
    # Preference 0 allows no workspace, 1 allows any, and 2 has a limit. Status 3 is BAD_PARAM.
    mov eax, 3
    cmp r9d, 2
    ja 4f
    mov r12, [rbp + 16]
    je 1f
    mov r12d, r9d
    neg r12
1:  mov r9d, RANKED
    lea rax, [rsp + 16]
    mov [rsp], rax
    lea r13, [rsp + 32]
    mov [rsp + 8], r13
    call_with_descriptors 0
    test eax, eax
    jnz 4f
    sub r13, RESULT_SIZE
    # Status 9 is NOT_SUPPORTED. A result starts with its algorithm and its status.
2:  mov eax, 9
    dec dword ptr [rsp + 16]
    js 4f
    add r13, RESULT_SIZE
    cmp dword ptr [r13 + 4], 0
    jne 2b
    mov r9d, [r13]
    lea rax, [rsp + 24]
    mov [rsp], rax
    call_with_descriptors 4
    test eax, eax
    jnz 2b
    cmp [rsp + 24], r12
    ja 2b
    mov ecx, [r13]
    mov rdx, [rbp + 24]
    mov [rdx], ecx
4:  mov rbx, [rbp - 48]
    mov r12, [rbp - 56]
    mov r13, [rbp - 64]
    leave
    ret

# Parameters: the number of the argument that points to the result, which is 0 or 1, and the value.
store:
    cmp dword ptr [r11 + PARAMETERS], 0
    mov rax, rdi
    cmovne rax, rsi
    mov ecx, [r11 + PARAMETERS + 4]
    # The new library reports a null pointer.
1:  test rax, rax
    jz forward
    mov [rax], ecx
    xor eax, eax
    ret

# Takes (index, value *). Parameters: the three values.
property:
    cmp edi, 2
    ja forward
    mov edi, edi
    mov ecx, [r11 + rdi * 4 + PARAMETERS]
    mov rax, rsi
    jmp 1b

# Parameter: the result.
constant:
    mov eax, [r11 + PARAMETERS]
    ret

# Puts the new function's address in rax, and keeps every register that holds an argument.
# Two threads may both look a function up, and then find the same address.
resolve:
    mov rax, [r11 + FUNCTION]
    test rax, rax
    jz 1f
    ret
1:  push rbp
    mov rbp, rsp
.irp register, r11, rdi, rsi, rdx, rcx, r8, r9
    push \register
.endr
    sub rsp, 128
    and rsp, -16
.irp number, 0, 1, 2, 3, 4, 5, 6, 7
    movaps [rsp + \number * 16], xmm\number
.endr
    # The mode is RTLD_LAZY, and local.
    lea rdi, [rip + PATH]
    mov esi, 1
    call [rip + DLOPEN]
    test rax, rax
    jz 2f
    mov rdi, rax
    mov r11, [rbp - 8]
    mov esi, [r11 + NAME]
    add rsi, r11
    call [rip + DLSYM]
    test rax, rax
    jz 2f
.irp number, 0, 1, 2, 3, 4, 5, 6, 7
    movaps xmm\number, [rsp + \number * 16]
.endr
    lea rsp, [rbp - 56]
.irp register, r9, r8, rcx, rdx, rsi, rdi, r11, rbp
    pop \register
.endr
    mov [r11 + FUNCTION], rax
    ret
2:  call [rip + DLERROR]
    mov r11, [rbp - 8]
    jmp fail

refuse_value:
    lea rax, [rip + no_equal_value]

# Ends the program with the record's name and the reason in rax, and with the loader's status for a missing symbol.
fail:
    and rsp, -16
    mov r12, rax
    mov ebx, [r11 + NAME]
    add rbx, r11
    xor edi, edi
    call [rip + FFLUSH]
    mov edi, 2
    lea rsi, [rip + message]
    mov rdx, rbx
    mov rcx, r12
    xor eax, eax
    call [rip + DPRINTF]
    mov edi, 127
    call [rip + EXIT]

message: .asciz "cudaimg: cannot forward %s: %s\n"
no_equal: .asciz "the newer library has no call that is known to do the same; see --original-libraries"
no_equal_value: .asciz "the newer library has no equal of an argument's value; see --original-libraries"
.balign 16, 0
end:
