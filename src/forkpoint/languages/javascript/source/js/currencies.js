// How en-US writes each currency. One that is not listed has two decimals and is written as its code.
(host) => {
  const { Map } = host.load("intrinsics");

  const table = (text) =>
    new Map(
      text
        .trim()
        .split(/[ \n]+/)
        .map((entry) => entry.split(":")),
    );

  const SYMBOLS = table(`
    AUD:A$ BRL:R$ CAD:CA$ CNY:CN¥ EUR:€ GBP:£ HKD:HK$ ILS:₪ INR:₹ JPY:¥ KRW:₩ MXN:MX$ NZD:NZ$ PHP:₱ TWD:NT$ USD:$ VND:₫
    XAF:FCFA XCD:EC$ XCG:Cg. XOF:F\u202fCFA XPF:CFPF`);

  const NARROW_SYMBOLS = table(`
    AFN:\u060b AMD:֏ AOA:Kz ARS:$ AUD:$ AZN:₼ BAM:KM BBD:$ BDT:৳ BMD:$ BND:$ BOB:Bs BSD:$ BWP:P BZD:$ CAD:$ CLP:$ CNY:¥
    COP:$ CRC:₡ CUC:$ CUP:$ CZK:Kč DKK:kr DOP:$ EGP:E£ FJD:$ FKP:£ GEL:₾ GHS:GH₵ GIP:£ GNF:FG GTQ:Q GYD:$ HKD:$ HNL:L
    HRK:kn HUF:Ft IDR:Rp ISK:kr JMD:$ KGS:\u20c0 KHR:៛ KMF:CF KPW:₩ KYD:$ KZT:₸ LAK:₭ LBP:L£ LKR:Rs LRD:$ MGA:Ar MMK:K
    MNT:₮ MUR:Rs MXN:$ MYR:RM NAD:$ NGN:₦ NIO:C$ NOK:kr NPR:Rs NZD:$ PKR:Rs PLN:zł PYG:₲ RON:lei RUB:₽ RWF:RF SBD:$
    SEK:kr SGD:$ SHP:£ SRD:$ SSP:£ STN:Db SYP:£ THB:฿ TOP:T$ TRY:₺ TTD:$ TWD:$ UAH:₴ UYU:$ XCD:$ ZAR:R ZMW:ZK`);

  const NO_DECIMALS = table(`
    AFN ALL BIF CLP COP DJF GNF HUF IDR IQD IRR ISK JPY KMF KPW KRW LAK LBP MGA MMK PKR PYG RWF SLL SOS SYP UGX VND VUV
    XAF XOF XPF YER`);

  const THREE_DECIMALS = table("BHD JOD KWD LYD OMR TND");

  return {
    decimals: (code) => (NO_DECIMALS.has(code) ? 0 : THREE_DECIMALS.has(code) ? 3 : 2),
    symbol(code, display) {
      if (display === "code") return code;
      return (display === "narrowSymbol" && NARROW_SYMBOLS.get(code)) || SYMBOLS.get(code) || code;
    },
  };
}
