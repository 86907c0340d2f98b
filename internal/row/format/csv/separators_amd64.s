//go:build !purego

#include "textflag.h"

// The text is read 64 bytes at a time. Each mask below has a bit for each of those bytes, the first one lowest.

#define TEXT_BASE SI
#define AT DI        // the index of the 64 bytes
#define NEXT_END R8  // where in ends the next index goes
#define WANTED R9    // how many more cells the current record must have
#define RECORDS R10
#define QUOTED R11   // all ones if the byte before AT is within quotes
#define BEFORE R12   // what the byte before AT was: bit 0 for a cell's end, 1 for a closing quote, 2 for a CR
#define CELL_ENDS R13
#define LINE_ENDS R14
#define IRREGULAR R15

#define QUOTES Y4
#define LINE_FEEDS Y5
#define RETURNS Y6
#define DELIMITERS Y7
#define ALL_ONES X8
#define ONE_LINE X9 // all ones if form.oneLine

// The bytes that fill the first three registers above, from the lowest on.
DATA fills<>+0(SB)/4, $0x0d0a22
GLOBL fills<>(SB), RODATA|NOPTR, $4

// MATCH makes the mask of the bytes in Y0 and Y1 that equal those of a register.
#define MATCH(bytes, mask) \
	VPCMPEQB  Y0, bytes, Y2; \
	VPCMPEQB  Y1, bytes, Y3; \
	VPMOVMSKB Y2, mask;      \
	VPMOVMSKB Y3, AX;        \
	SHLQ      $32, AX;       \
	ORQ       AX, mask

// NOTE_END moves the lowest bit of CELL_ENDS into ends. If there is none, what it writes means nothing.
#define NOTE_END(offset) \
	TZCNTQ CELL_ENDS, AX;        \
	ADDL   AT, AX;               \
	MOVL   AX, offset(NEXT_END); \
	BLSRQ  CELL_ENDS, CELL_ENDS

// func findCellEndsAVX2(text []byte, from int, form recordForm, most int, ends []uint32) (records int)
TEXT ·findCellEndsAVX2(SB), NOSPLIT, $0-88
	MOVQ         text_base+0(FP), TEXT_BASE
	MOVQ         from+24(FP), AT
	MOVQ         form_width+32(FP), WANTED
	MOVQ         ends_base+56(FP), NEXT_END
	XORL         RECORDS, RECORDS
	XORL         QUOTED, QUOTED
	MOVL         $1, BEFORE
	VPBROADCASTB fills<>+0(SB), QUOTES
	VPBROADCASTB fills<>+1(SB), LINE_FEEDS
	VPBROADCASTB fills<>+2(SB), RETURNS
	MOVBLZX      form_delimiter+40(FP), AX
	VMOVD        AX, X0
	VPBROADCASTB X0, DELIMITERS
	VPCMPEQB     ALL_ONES, ALL_ONES, ALL_ONES
	MOVBLZX      form_oneLine+41(FP), AX
	NEGQ         AX
	VMOVQ        AX, ONE_LINE

nextBytes:
	LEAQ       64(AT), AX
	CMPQ       AX, text_len+8(FP)
	JGT        done
	PREFETCHT0 1024(TEXT_BASE)(AT*1)
	VMOVDQU    (TEXT_BASE)(AT*1), Y0
	VMOVDQU    32(TEXT_BASE)(AT*1), Y1
	MATCH(QUOTES, BX)
	MATCH(DELIMITERS, CELL_ENDS)
	MATCH(LINE_FEEDS, LINE_ENDS)
	MATCH(RETURNS, DX)

	// CX gets the bytes from each opening quote up to its closing quote. A multiplication by all ones without carries
	// gives each bit the parity of those up to it. A doubled quote counts as one that closes and one that opens.
	VMOVQ      BX, X2
	VPCLMULQDQ $0, ALL_ONES, X2, X2
	VMOVQ      X2, CX
	XORQ       QUOTED, CX
	MOVQ       CX, QUOTED
	SARQ       $63, QUOTED
	ORQ        LINE_ENDS, CELL_ENDS
	ANDNQ      CELL_ENDS, CX, CELL_ENDS

	// Only an LF may follow a CR. In each pair of ADCQs, the first moves a mask on by one byte, and takes in bit 2 of
	// BEFORE. The second shifts BEFORE up, and notes there the bit that fell out.
	BTQ   $2, BEFORE
	MOVQ  DX, IRREGULAR
	ADCQ  IRREGULAR, IRREGULAR
	ADCQ  BEFORE, BEFORE
	ANDNQ IRREGULAR, LINE_ENDS, IRREGULAR

	// An LF within quotes ends no record, and may be irregular.
	VMOVQ ONE_LINE, AX
	ANDQ  LINE_ENDS, AX
	ANDQ  CX, AX
	ORQ   AX, IRREGULAR
	ANDQ  CELL_ENDS, LINE_ENDS

	// Only a quote, a CR or the cell's end may follow a closing quote.
	ANDNQ BX, CX, AX
	BTQ   $2, BEFORE
	ADCQ  AX, AX
	ADCQ  BEFORE, BEFORE
	ORQ   BX, DX
	ORQ   CELL_ENDS, DX
	ANDNQ AX, DX, DX
	ORQ   DX, IRREGULAR

	// An opening quote must follow a cell's end or a closing quote.
	MOVQ  CELL_ENDS, DX
	BTQ   $2, BEFORE
	ADCQ  DX, DX
	ADCQ  BEFORE, BEFORE
	ORQ   AX, DX
	ANDQ  CX, BX
	ANDNQ BX, DX, BX
	ORQ   BX, IRREGULAR

	// Keep the line ends that come before the first irregular byte.
	LEAQ  -1(IRREGULAR), AX
	ANDNQ AX, IRREGULAR, AX
	ANDQ  AX, LINE_ENDS

	// Most runs of 64 bytes end few cells, so those are noted with no branch that depends on how many.
	MOVQ    CELL_ENDS, DX
	POPCNTQ CELL_ENDS, CX
	LEAQ    (NEXT_END)(CX*4), BX

moreEnds:
	NOTE_END(0)
	NOTE_END(4)
	NOTE_END(8)
	NOTE_END(12)
	NOTE_END(16)
	NOTE_END(20)
	LEAQ 24(NEXT_END), NEXT_END
	JNZ  moreEnds
	MOVQ BX, NEXT_END

nextLine:
	BLSMSKQ LINE_ENDS, AX
	JCS     noLine
	ANDQ    DX, AX
	POPCNTQ AX, AX
	CMPQ    AX, WANTED
	JNE     done
	ADDQ    form_width+32(FP), WANTED
	INCQ    RECORDS
	CMPQ    RECORDS, most+48(FP)
	JEQ     done
	BLSRQ   LINE_ENDS, LINE_ENDS
	JMP     nextLine

noLine:
	TESTQ IRREGULAR, IRREGULAR
	JNZ   done
	ADDQ  $64, AT
	SUBQ  CX, WANTED
	JGT   nextBytes

done:
	VZEROUPPER
	MOVQ RECORDS, records+80(FP)
	RET
