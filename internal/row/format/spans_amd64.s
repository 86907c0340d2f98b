//go:build !purego

#include "go_asm.h"
#include "textflag.h"

#define DATA_BASE SI
#define LIMIT R8 // the last index from which 32 bytes lie within the data's capacity
#define SPANS R9
#define ROW R10  // counts down, so that each row's bit can be shifted in at the low end
#define AT DI
#define REST CX  // the span's length, less 32 for each step
#define QUOTED R11
#define OTHERS R12
#define WORDS R13
#define SEEN_QUOTE DX
#define SEEN_OTHER R14

#define SPACES Y9
#define QUOTES Y3
#define BACKSLASHES Y4

// The bytes that fill the three registers above, and LAST_BYTES, from the lowest on.
DATA fills<>+0(SB)/4, $0x0f5c2220
GLOBL fills<>(SB), RODATA|NOPTR, $4

// LOOK sets a bit in quotes for each quote among the 32 bytes at AT, and in others for each other byte that is not
// plain. The comparison with spaces is signed, so it finds the bytes beyond ASCII as well as the control characters.
#define LOOK(quotes, others) \
	VMOVDQU   (DATA_BASE)(AT*1), Y0; \
	VPCMPEQB  Y0, QUOTES, Y1;        \
	VPMOVMSKB Y1, quotes;            \
	VPCMPGTB  Y0, SPACES, Y1;        \
	VPCMPEQB  Y0, BACKSLASHES, Y0;   \
	VPOR      Y0, Y1, Y1;            \
	VPMOVMSKB Y1, others

// func scanSpansAVX2(data []byte, spans []Span, scan *TextScan) (ok bool)
TEXT ·scanSpansAVX2(SB), NOSPLIT, $0-57
	MOVQ         data_base+0(FP), DATA_BASE
	MOVQ         data_cap+16(FP), LIMIT
	SUBQ         $32, LIMIT
	MOVQ         spans_base+24(FP), SPANS
	MOVQ         spans_len+32(FP), ROW
	XORL         QUOTED, QUOTED
	XORL         OTHERS, OTHERS
	XORL         WORDS, WORDS
	VPBROADCASTB fills<>+0(SB), SPACES
	VPBROADCASTB fills<>+1(SB), QUOTES
	VPBROADCASTB fills<>+2(SB), BACKSLASHES
	DECQ         ROW
	JS           done

nextSpan:
	MOVL Span_Start(SPANS)(ROW*8), AT
	MOVL Span_End(SPANS)(ROW*8), REST
	CMPQ REST, LIMIT
	JGT  giveUp
	SUBQ AT, REST

	// The carry is set for a first byte from ':' to 127, unless the span is empty.
	MOVBLZX (DATA_BASE)(AT*1), AX
	CMOVLEQ REST, AX
	SUBL    $':', AX
	CMPL    AX, $(128-':')
	ADCQ    WORDS, WORDS

	LOOK(SEEN_QUOTE, SEEN_OTHER)
	CMPQ  REST, $32
	JGT   more
	BZHIL REST, SEEN_QUOTE, SEEN_QUOTE
	BZHIL REST, SEEN_OTHER, SEEN_OTHER

note:
	// Negating sets the carry unless the number is zero.
	NEGL SEEN_QUOTE
	ADCQ QUOTED, QUOTED
	NEGL SEEN_OTHER
	ADCQ OTHERS, OTHERS
	DECQ ROW
	JNS  nextSpan
	JMP  done

more:
	// The last 32 bytes may overlap those before them.
	SUBQ    $32, REST
	MOVL    $32, AX
	CMPQ    REST, AX
	CMOVQLT REST, AX
	ADDQ    AX, AT
	LOOK(AX, BX)
	ORL     AX, SEEN_QUOTE
	ORL     BX, SEEN_OTHER
	CMPQ    REST, $32
	JGT     more
	JMP     note

giveUp:
	VZEROUPPER
	MOVB $0, ok+56(FP)
	RET

done:
	VZEROUPPER
	MOVQ scan+48(FP), AX
	MOVQ QUOTED, TextScan_Quotes(AX)
	MOVQ OTHERS, TextScan_Others(AX)
	MOVQ WORDS, TextScan_Words(AX)
	MOVB $1, ok+56(FP)
	RET

#define ODD Y5        // all ones if the quotes so far are an odd number
#define LAST_BYTES Y6 // the shuffle that fills each half of a register with that half's last byte

// func escapeDoubledAVX2(text []byte)
TEXT ·escapeDoubledAVX2(SB), NOSPLIT, $0-24
	MOVQ         text_base+0(FP), AT
	MOVQ         text_len+8(FP), REST
	VPBROADCASTB fills<>+1(SB), QUOTES
	VPBROADCASTB fills<>+2(SB), BACKSLASHES
	VPBROADCASTB fills<>+3(SB), LAST_BYTES
	VPXOR        ODD, ODD, ODD
	JMP          check

nextBytes:
	// Y1 gets all ones for each quote, and Y2 for each byte with an odd number of quotes up to and with it. That is
	// worked out for each half first, in four steps that each reach twice as far back.
	VMOVDQU  (AT), Y0
	VPCMPEQB Y0, QUOTES, Y1
	VPSLLDQ  $1, Y1, Y2
	VPXOR    Y1, Y2, Y2
	VPSLLDQ  $2, Y2, Y7
	VPXOR    Y7, Y2, Y2
	VPSLLDQ  $4, Y2, Y7
	VPXOR    Y7, Y2, Y2
	VPSLLDQ  $8, Y2, Y7
	VPXOR    Y7, Y2, Y2

	// The second half takes in the first half's count, and both that of the bytes before.
	VPSHUFB    LAST_BYTES, Y2, Y7
	VPERM2I128 $0x08, Y7, Y7, Y8
	VPXOR      Y8, Y2, Y2
	VPXOR      ODD, Y2, Y2
	VPERM2I128 $0x01, Y7, Y7, Y8
	VPXOR      Y7, Y8, Y8
	VPXOR      Y8, ODD, ODD

	VPAND     Y1, Y2, Y2
	VPBLENDVB Y2, BACKSLASHES, Y0, Y0
	VMOVDQU   Y0, (AT)
	ADDQ      $32, AT

check:
	SUBQ $32, REST
	JGE  nextBytes
	VZEROUPPER
	RET
