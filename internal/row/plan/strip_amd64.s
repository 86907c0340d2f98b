//go:build !purego

#include "go_asm.h"
#include "textflag.h"

#define OUT DI    // where in the line the next byte goes
#define STRIP R8
#define LAST R9   // the last strip
#define ROW R10
#define SPAN R11  // the row's in the strip after this one
#define VALUE SI
#define SIZE CX   // of the value
#define LEAD_LEN R12
#define QUOTES R13

// func joinStripsAVX2(line []byte, strips []strip, row int) (size int)
TEXT ·joinStripsAVX2(SB), NOSPLIT, $0-64
	MOVQ   line_base+0(FP), OUT
	MOVQ   strips_base+24(FP), STRIP
	MOVQ   strips_len+32(FP), LAST
	MOVQ   row+48(FP), ROW
	DECQ   LAST
	JS     done
	IMUL3Q $strip__size, LAST, LAST
	ADDQ   STRIP, LAST
	MOVQ   strip_spans(STRIP), AX
	MOVQ   (AX)(ROW*8), SPAN

nextStrip:
	// The next span is read before this value is written. A processor that lets no load pass a store whose address
	// is not known yet would otherwise wait for each span in turn.
	MOVL    SPAN, VALUE
	SHRQ    $32, SPAN
	MOVQ    SPAN, SIZE
	SUBQ    VALUE, SIZE
	LEAQ    strip__size(STRIP), AX
	CMPQ    STRIP, LAST
	CMOVQEQ STRIP, AX
	MOVQ    strip_spans(AX), AX
	MOVQ    (AX)(ROW*8), SPAN

	MOVQ    strip_absent(STRIP), AX
	BTQ     ROW, AX
	JCS     passed
	MOVQ    strip_leadLen(STRIP), LEAD_LEN
	MOVQ    strip_quotes(STRIP), QUOTES
	MOVQ    strip_longest(STRIP), DX
	ADDQ    strip_data(STRIP), VALUE
	VMOVDQU strip_lead(STRIP), Y0
	VMOVDQU (VALUE), Y1
	VMOVDQU Y0, (OUT)
	ADDQ    LEAD_LEN, OUT
	VMOVDQU Y1, (OUT)

	// Whether to go on depends on the column's longest value, which is easier to foresee than this one's size.
	CMPQ DX, $32
	JLE  copied
	MOVL $32, AX

more:
	VMOVDQU (VALUE)(AX*1), Y0
	VMOVDQU Y0, (OUT)(AX*1)
	ADDQ    $32, AX
	CMPQ    AX, SIZE
	JLT     more

copied:
	ADDQ SIZE, OUT
	MOVB $'"', (OUT)
	ADDQ QUOTES, OUT

passed:
	ADDQ $strip__size, STRIP
	CMPQ STRIP, LAST
	JLS  nextStrip

done:
	VZEROUPPER
	SUBQ line_base+0(FP), OUT
	MOVQ OUT, size+56(FP)
	RET
