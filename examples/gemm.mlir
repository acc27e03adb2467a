// c[M,N] = a[M,K] @ b[N,K].T, written by hand in the truchet dialect.
//
//     truchet run examples/gemm.mlir --arg 'a=bf16[200,136]' --arg 'b=bf16[264,136]' \
//         --arg 'c=bf16[200,264]=0'
//
// One role loads, multiplies and stores, in program order. The compiler adds the
// swizzles, the mbarriers and their byte counts, the waits and the fences.

!matrix = !truchet.view<?x?xbf16, global>

truchet.kernel @gemm(
    %a: !matrix {truchet.name = "a", truchet.unit_stride = 1, truchet.align = 16},
    %b: !matrix {truchet.name = "b", truchet.unit_stride = 1, truchet.align = 16},
    %c: !matrix {truchet.name = "c", truchet.unit_stride = 1, truchet.align = 16}) {
  %zero = arith.constant 0 : i32
  %depth = arith.constant 64 : i32
  %side = arith.constant 128 : i32

  %m = truchet.dim %c, 0 : !matrix
  %n = truchet.dim %c, 1 : !matrix
  %k = truchet.dim %a, 1 : !matrix
  %a_rows = truchet.dim %a, 0 : !matrix
  %b_rows = truchet.dim %b, 0 : !matrix
  %b_depth = truchet.dim %b, 1 : !matrix
  %same_m = arith.cmpi eq, %a_rows, %m : i32
  %same_n = arith.cmpi eq, %b_rows, %n : i32
  %same_k = arith.cmpi eq, %b_depth, %k : i32
  truchet.require %same_m, "a and c must have as many rows"
  truchet.require %same_n, "b must have a row for each column of c"
  truchet.require %same_k, "a and b must have as many columns"

  %row_tiles = arith.ceildivsi %m, %side : i32
  %column_tiles = arith.ceildivsi %n, %side : i32
  truchet.grid %row_tiles, %column_tiles

  %a_tile = truchet.shared "a_tile" : <128x64xbf16, shared>
  %b_tile = truchet.shared "b_tile" : <128x64xbf16, shared>
  %c_tile = truchet.shared "c_tile" : <128x128xbf16, shared>

  truchet.role "all" warps 8 {
    %x = truchet.block_id 0
    %y = truchet.block_id 1
    %row = arith.muli %x, %side : i32
    %column = arith.muli %y, %side : i32

    %sum = truchet.accumulator : <128x128xf32, accumulator>
    %b_transposed = truchet.permute %b_tile [1, 0] : <128x64xbf16, shared>
    scf.for %at = %zero to %k step %depth : i32 {
      %a_box = truchet.slice %a[%row, %at] [128, 64] : !matrix
      %b_box = truchet.slice %b[%column, %at] [128, 64] : !matrix
      truchet.copy %a_box, %a_tile : <128x64xbf16, global>, <128x64xbf16, shared>
      truchet.copy %b_box, %b_tile : <128x64xbf16, global>, <128x64xbf16, shared>
      truchet.mma %a_tile, %b_transposed, %sum
          : !truchet.view<128x64xbf16, shared>, <64x128xbf16, shared>, <128x128xf32, accumulator>
    }

    %exact = truchet.load %sum : <128x128xf32, accumulator> -> tensor<128x128xf32>
    %rounded = arith.truncf %exact : tensor<128x128xf32> to tensor<128x128xbf16>
    %c_box = truchet.slice %c[%row, %column] [128, 128] : !matrix
    truchet.store %rounded, %c_tile : tensor<128x128xbf16>, <128x128xbf16, shared>
    truchet.copy %c_tile, %c_box : <128x128xbf16, shared>, <128x128xbf16, global>
  }
}
